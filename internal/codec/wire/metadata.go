package wire

import (
	"reflect"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/shardwatch/shardwatch/internal/codec/scan"
)

// Metadata is most of a small object, so this file fills its common fields without reflection.

// objectMetaOf returns nil unless an object embeds one.
func objectMetaOf(obj Object) (meta *metav1.ObjectMeta) {
	if accessor, ok := obj.(metav1.ObjectMetaAccessor); ok {
		meta, _ = accessor.GetObjectMeta().(*metav1.ObjectMeta)
	}
	return meta
}

// hasObjectMeta reports whether the library decodes the member "metadata" into the ObjectMeta that an object embeds.
func hasObjectMeta(obj Object) (has bool) {
	if _, decodesItself := obj.(json.Unmarshaler); decodesItself {
		return false
	}
	note := json.UnmarshalFromFunc(func(dec *jsontext.Decoder, meta *metav1.ObjectMeta) error {
		has = meta == objectMetaOf(obj)
		return dec.SkipValue()
	})
	return json.Unmarshal([]byte(`{"metadata":{}}`), obj, json.WithUnmarshalers(note)) == nil && has
}

// takeMetadata reads an object, and fills the common fields of its metadata. It returns the
// object's JSON without those fields, which is valid until the next call.
func (d *decoder) takeMetadata(c *scan.Cursor, meta *metav1.ObjectMeta) []byte {
	var seen members
	c.Peek()
	copied := c.Offset()
	d.rest = d.rest[:0]
	for name := range c.Members() {
		if string(name) != "metadata" {
			c.Skip()
			continue
		}
		seen.addOrFail(c, metadataMember)
		d.rest = append(append(d.rest, c.Since(copied)...), '{')
		d.metadataFields(c, meta)
		d.rest, copied = append(d.rest, '}'), c.Offset()
	}
	d.rest = append(d.rest, c.Since(copied)...)
	return d.rest
}

// metadataFields adds the members that it does not fill to d.rest.
func (d *decoder) metadataFields(c *scan.Cursor, meta *metav1.ObjectMeta) {
	var seen members
	separator := ""
	for name := range c.Members() {
		switch {
		case string(name) == "name":
			meta.Name = string(c.Text())
		case string(name) == "namespace":
			meta.Namespace = d.shared(c.Text())
		case string(name) == "uid":
			meta.UID = types.UID(c.Text())
		case string(name) == "resourceVersion":
			meta.ResourceVersion = string(c.Text())
		case string(name) == "creationTimestamp":
			meta.CreationTimestamp = readTime(c)
		case string(name) == "labels":
			seen.addOrFail(c, labelsMember)
			meta.Labels = d.stringMap(c)
		case string(name) == "annotations":
			seen.addOrFail(c, annotationsMember)
			meta.Annotations = d.stringMap(c)
		case string(name) == "managedFields" && knowsManagedEntries:
			seen.addOrFail(c, managedFieldsMember)
			meta.ManagedFields = d.managedFields(c)
		default:
			d.rest, _ = jsontext.AppendQuote(append(d.rest, separator...), name) // The name is valid UTF-8.
			d.rest, separator = append(append(d.rest, ':'), c.Skip()...), ","
		}
	}
}

// knowsManagedEntries is false if a newer apimachinery has a field that managedEntry would lose.
var knowsManagedEntries = reflect.TypeFor[metav1.ManagedFieldsEntry]().NumField() == 7

func (d *decoder) managedFields(c *scan.Cursor) []metav1.ManagedFieldsEntry {
	d.entries = d.entries[:0]
	for range c.Items() {
		d.entries = append(d.entries, d.managedEntry(c))
	}
	defer clear(d.entries)
	return append(make([]metav1.ManagedFieldsEntry, 0, len(d.entries)), d.entries...)
}

func (d *decoder) managedEntry(c *scan.Cursor) (entry metav1.ManagedFieldsEntry) {
	for name := range c.Members() {
		switch string(name) {
		case "manager":
			entry.Manager = d.shared(c.Text())
		case "operation":
			entry.Operation = metav1.ManagedFieldsOperationType(d.shared(c.Text()))
		case "apiVersion":
			entry.APIVersion = d.shared(c.Text())
		case "fieldsType":
			entry.FieldsType = d.shared(c.Text())
		case "subresource":
			entry.Subresource = d.shared(c.Text())
		case "time":
			refuseNull(c)
			entry.Time = new(readTime(c))
		case "fieldsV1":
			refuseNull(c)
			entry.FieldsV1 = new(metav1.FieldsV1)
			entry.FieldsV1.SetRawBytes(c.Skip())
		default:
			c.Skip()
		}
	}
	return entry
}

func refuseNull(c *scan.Cursor) {
	if c.Peek() == 'n' {
		c.Fail()
	}
}

func (d *decoder) stringMap(c *scan.Cursor) map[string]string {
	all := map[string]string{}
	for name := range c.Members() {
		key := d.shared(name)
		all[key] = d.shared(c.Text())
	}
	return all
}

// members is a set of those that must not come twice. No server sends that, and decoders merge the two in their own ways.
type members uint8

const (
	metadataMember members = 1 << iota
	labelsMember
	annotationsMember
	managedFieldsMember
)

// addOrFail makes c fail if the set has a member already.
func (seen *members) addOrFail(c *scan.Cursor, member members) {
	if *seen&member != 0 {
		c.Fail()
	}
	*seen |= member
}
