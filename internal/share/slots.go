package share

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
)

// SlotCount is how many slots the workspaces are divided into.
const SlotCount = 256

// SlotOf returns the slot of a logical cluster. Replicas of all releases must agree on it.
func SlotOf(cluster string) int { return int(sha256.Sum256([]byte(cluster))[0]) }

// Slots is a set of slots. The zero value is empty.
type Slots [SlotCount / 8]byte

// AllSlots has every slot.
var AllSlots = Slots{}.combine(Slots{}, func(_, _ byte) byte { return 0xff })

// Has reports whether a slot is in the set.
func (s Slots) Has(slot int) bool { return s[slot/8]&(1<<(slot%8)) != 0 }

// HasCluster reports whether a cluster's slot is in the set.
func (s Slots) HasCluster(cluster string) bool { return s.Has(SlotOf(cluster)) }

// Add puts a slot into the set.
func (s *Slots) Add(slot int) { s[slot/8] |= 1 << (slot % 8) }

// IsEmpty reports whether the set has no slot.
func (s Slots) IsEmpty() bool { return s == Slots{} }

// Union returns the slots that are in either set.
func (s Slots) Union(t Slots) Slots { return s.combine(t, func(a, b byte) byte { return a | b }) }

// Intersection returns the slots that are in both sets.
func (s Slots) Intersection(t Slots) Slots {
	return s.combine(t, func(a, b byte) byte { return a & b })
}

// Without returns the slots that are not in t.
func (s Slots) Without(t Slots) Slots { return s.combine(t, func(a, b byte) byte { return a &^ b }) }

func (s Slots) combine(t Slots, bits func(a, b byte) byte) Slots {
	for n := range s {
		s[n] = bits(s[n], t[n])
	}
	return s
}

// MarshalText writes the set as hexadecimal bytes. The lowest bit of the first byte is slot 0.
func (s Slots) MarshalText() ([]byte, error) { return hex.AppendEncode(nil, s[:]), nil }

// UnmarshalText is the reverse of MarshalText.
func (s *Slots) UnmarshalText(text []byte) error {
	if len(text) != hex.EncodedLen(len(s)) {
		return errors.New("a set of slots has 64 digits")
	}
	_, err := hex.Decode(s[:], text)
	return err
}
