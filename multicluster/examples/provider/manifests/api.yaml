apiVersion: apis.kcp.io/v1alpha1
kind: APIResourceSchema
metadata:
  name: v1.databases.demo.example
spec:
  group: demo.example
  scope: Namespaced
  names: {plural: databases, singular: database, kind: Database, listKind: DatabaseList}
  versions:
    - name: v1
      served: true
      storage: true
      subresources:
        status: {}
      schema:
        type: object
        properties:
          spec:
            type: object
            properties:
              user: {type: string}
          status:
            type: object
            properties:
              phase: {type: string}
---
apiVersion: apis.kcp.io/v1alpha2
kind: APIExport
metadata:
  name: databases
spec:
  resources:
    - {group: demo.example, name: databases, schema: v1.databases.demo.example, storage: {crd: {}}}
  permissionClaims:
    - {resource: secrets, verbs: [get, list, watch, create, patch, delete]}
    # A claim on the core group's events covers those of events.k8s.io too.
    - {resource: events, verbs: [create, patch]}
---
apiVersion: tenancy.kcp.io/v1alpha1
kind: WorkspaceType
metadata:
  name: customer
spec:
  initializer: true
  extend:
    with:
      - {path: root, name: universal}
