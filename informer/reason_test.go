package informer_test

import (
	"os"
	"regexp"
	"testing"

	"github.com/shardwatch/shardwatch/informer"
)

// The constants are literals, so that go doc shows the values that alerts need. Only a value that the library uses has advice.
func TestEachReasonIsOneThatTheLibraryUses(t *testing.T) {
	constants := regexp.MustCompile(`Reason(\w+) +Reason = "(\w+)"`).FindAllStringSubmatch(string(must(os.ReadFile("reason.go"))), -1)
	for _, c := range constants {
		if c[1] != c[2] || informer.Reason(c[2]).Advice() == "" {
			t.Errorf("%s is not one of the library's reasons", c[0])
		}
	}
	if len(constants) == 0 {
		t.Error("no constant was found")
	}
}
