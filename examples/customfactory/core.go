package main

import (
	corev1 "k8s.io/api/core/v1"
	corev1listers "k8s.io/client-go/listers/core/v1"
)

// Core returns the informers of the core group.
func (f *SharedInformerFactory) Core() Core { return Core{f} }

// Core is the core group.
type Core struct{ factory *SharedInformerFactory }

// V1 returns the informers of version v1.
func (g Core) V1() CoreV1 { return CoreV1(g) }

// CoreV1 has a method for each resource. That method and its alias are all that
// another resource needs.
type CoreV1 struct{ factory *SharedInformerFactory }

// ConfigMapClusterInformer watches the ConfigMaps of all workspaces.
type ConfigMapClusterInformer = ClusterInformer[*corev1.ConfigMap, corev1listers.ConfigMapLister]

// ConfigMaps returns the informer of ConfigMaps.
func (v CoreV1) ConfigMaps() ConfigMapClusterInformer {
	return ConfigMapClusterInformer{v.factory, corev1.SchemeGroupVersion.WithResource("configmaps"), corev1listers.NewConfigMapLister}
}

// SecretClusterInformer watches the Secrets of all workspaces.
type SecretClusterInformer = ClusterInformer[*corev1.Secret, corev1listers.SecretLister]

// Secrets returns the informer of Secrets.
func (v CoreV1) Secrets() SecretClusterInformer {
	return SecretClusterInformer{v.factory, corev1.SchemeGroupVersion.WithResource("secrets"), corev1listers.NewSecretLister}
}
