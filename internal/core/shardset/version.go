package shardset

import "strconv"

// Version is a resource version. A shard has one counter for all its resources, so any two
// versions of one shard can be compared. Those of different shards cannot. Zero is before all others.
type Version uint64

// ParseVersion returns zero for a resource version that is not a number.
func ParseVersion(text string) Version {
	if text == "" {
		return 0 // ParseUint would allocate an error.
	}
	number, err := strconv.ParseUint(text, 10, 64)
	if err != nil {
		return 0
	}
	return Version(number)
}

// String returns the resource version.
func (v Version) String() string { return strconv.FormatUint(uint64(v), 10) }
