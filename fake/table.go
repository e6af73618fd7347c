package fake

import (
	"context"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apiextensions-apiserver/pkg/registry/customresource/tableconvertor"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
)

// tableOf returns stored documents as the Table that kubectl prints, with empty metadata.
func (f format) tableOf(a *api, docs ...document) (document, error) {
	columns := a.columns
	if len(columns) == 0 {
		columns = []apiextensionsv1.CustomResourceColumnDefinition{ageColumn}
	}
	// After a path that it cannot parse, it still has the columns before that one.
	convertor, _ := tableconvertor.New(columns)
	list := &unstructured.UnstructuredList{}
	for _, doc := range docs {
		read, err := a.read(doc)
		if err != nil {
			return nil, err
		}
		list.Items = append(list.Items, *read.meta())
	}
	table, err := convertor.ConvertToTable(context.Background(), list, nil)
	if err != nil {
		return nil, err
	}
	rows := make([]metav1.TableRow, len(table.Rows))
	for n, row := range table.Rows {
		rows[n].Cells = row.Cells
		switch f.include {
		case metav1.IncludeNone:
		case metav1.IncludeObject:
			rows[n].Object = runtime.RawExtension{Object: &list.Items[n]}
		default:
			rows[n].Object = runtime.RawExtension{Object: metadataOf(docs[n]).meta()}
		}
	}
	return document{"apiVersion": metav1.SchemeGroupVersion.String(), "kind": "Table", "columnDefinitions": table.ColumnDefinitions, "rows": rows}, nil
}
