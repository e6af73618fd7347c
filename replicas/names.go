package replicas

import (
	"crypto/sha256"
	"fmt"
	"regexp"
	"strings"
)

// Replicas of different releases meet during an upgrade, so these names must not change,
// and nor must the meaning of a field of a [report].
const (
	groupLabel = "shardwatch/group"
	// shardAnnotation has the shard's name, on its Lease.
	shardAnnotation = "shardwatch/shard"
	// reportAnnotation is on a replica's own Lease.
	reportAnnotation = "shardwatch/replica"
)

// names makes the names of a group's Leases.
type names struct{ group string }

func (n names) labels() map[string]string { return map[string]string{groupLabel: n.group} }

func (n names) replica(identity string) string { return n.lease("replica", identity) }
func (n names) shard(name string) string       { return n.lease("shard", name) }

var notInName = regexp.MustCompile("[^a-z0-9]+")

// lease makes a name that people can read, and that no other text gives.
func (n names) lease(kind, text string) string {
	readable, hash := notInName.ReplaceAllString(strings.ToLower(text), "-"), sha256.Sum256([]byte(n.group+"/"+text))
	return fmt.Sprintf("%s-%s-%.60s-%x", n.group, kind, readable, hash[:5])
}
