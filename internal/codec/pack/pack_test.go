package pack_test

import (
	"crypto/sha256"
	"fmt"
	"sync"
	"testing"

	"github.com/shardwatch/shardwatch/internal/codec/pack"
	"github.com/shardwatch/shardwatch/internal/codec/wire"
)

// text has 640 bytes that all of its family share, and that do not compress by themselves.
func text(family string, n int) []byte {
	out := fmt.Appendf(nil, `{"name":"%d","spec":"`, n)
	for part := range 10 {
		out = fmt.Appendf(out, "%x", sha256.Sum256(fmt.Append(nil, family, part)))
	}
	return append(out, `"}`...)
}

func expand(t *testing.T, o *pack.Object) (got string) {
	if err := o.Expand(func(text []byte) error { got = string(text); return nil }); err != nil {
		t.Error(err)
	}
	return got
}

func TestObjectsComeBackWholeAcrossDictionaries(t *testing.T) {
	var packer pack.Packer
	var all sync.WaitGroup
	for _, family := range []string{"a", "b", "c"} {
		all.Go(func() {
			var packed []*pack.Object
			for n := range 200 {
				packed = append(packed, packer.Pack(&wire.Raw{JSON: text(family, n)}))
			}
			for n, o := range packed {
				if got := expand(t, o); got != string(text(family, n)) {
					t.Errorf("object %d is %s", n, got)
				}
			}
		})
	}
	all.Wait()
	if got := expand(t, new(pack.Packer).Pack(&wire.Raw{JSON: []byte("{}")})); got != "{}" {
		t.Errorf("an object too short for a dictionary is %q", got)
	}
}

func TestAPackerCanKeepNoCopies(t *testing.T) {
	packer := pack.Packer{NoDictionary: true}
	if o := packer.Pack(&wire.Raw{JSON: text("a", 1)}); o.Dictionary != nil || expand(t, o) != string(text("a", 1)) {
		t.Errorf("got %+v", o)
	}
}

func TestTheDictionaryFollowsWhatComesLater(t *testing.T) {
	var packer pack.Packer
	var last *pack.Object
	for n := range 300 {
		last = packer.Pack(&wire.Raw{JSON: text(fmt.Sprint(n < 20), n)})
	}
	if len(last.Data) > 64 {
		t.Errorf("the last object takes %d bytes", len(last.Data))
	}
	again := &pack.Object{Data: last.Data, Dictionary: pack.ReadDictionary(last.Dictionary.Bytes())}
	if expand(t, again) != expand(t, last) || again.Dictionary.ID != last.Dictionary.ID {
		t.Error("a dictionary does not come back from its bytes")
	}
}
