// Command bench measures shardwatch beside kcp's informer, and prints the
// figures with their targets. docs/performance.md has the method.
//
// It starts itself again as the server, and once more for each run of each client.
package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"
)

// job is what a child process is asked to do.
type job struct {
	Data dataset
	// Without a Client, the child is the server.
	Client  client
	Work    work
	Server  address
	Profile string
	// Replicas is the size of a group. With Leases, a kubeconfig, the child is one of them.
	Replicas int
	Leases   string
	// Tenants is how many workspaces a group on the fake has.
	Tenants int
	// Saved uses a saved cache, in File if that is set.
	Saved bool
	File  string
	// Busy has updates sent meanwhile.
	Busy bool
	// Rate is how many deletes are sent a second, or zero for all at once.
	Rate int
	// Hidden is how many writes are made that the informer's selector hides.
	Hidden int
	// Believes turns off the checks of deletes.
	Believes bool
	// Updates has controller-runtime write a status by an update, and not by a patch.
	Updates bool

	// prepare is for a real kcp. It comes before each run, and may be nil.
	prepare func() error
}

func main() {
	log.SetFlags(0)
	runs := flag.Int("runs", 5, "runs of each client, of which the median counts")
	only := flag.String("only", "", "works to run, separated by commas (default all)")
	objects := flag.Int("objects", 100_000, "objects on the four shards")
	profiles := flag.String("profiles", "", "directory for profiles, which have a letter for each client")
	alone := flag.Bool("alone", false, "leave out the client that the others are measured against, as for a profile")
	child := flag.String("child", "", "a job in JSON, for the benchmark's own use")
	flag.Parse()

	var err error
	if *child != "" {
		err = runChild(*child)
	} else {
		err = compare(*only, *runs, *objects, *profiles, *alone)
	}
	if err != nil {
		log.Fatal(err)
	}
}

func runChild(encoded string) error {
	var j job
	if err := json.Unmarshal([]byte(encoded), &j); err != nil {
		return err
	}
	if j.Client == "" {
		return serve(j.Data)
	}
	if j.Leases != "" {
		return runReplica(j)
	}
	result, err := measure(j)
	if err != nil {
		return fmt.Errorf("%s, %s: %w", j.Work, j.Client, err)
	}
	return json.NewEncoder(os.Stdout).Encode(result)
}

func compare(only string, runs, objects int, profiles string, alone bool) error {
	if runs < 1 || objects < 1000 || objects%1000 != 0 {
		return errors.New("-runs must be at least 1, and -objects a multiple of 1000")
	}
	all := comparisons(objects)
	chosen := all
	if names := strings.Fields(strings.ToLower(strings.ReplaceAll(only, ",", " "))); len(names) > 0 {
		chosen = nil
		for _, name := range names {
			at := slices.IndexFunc(all, func(c comparison) bool { return c.name == name })
			if at < 0 {
				return fmt.Errorf("there is no work named %q among %v", name, all)
			}
			chosen = append(chosen, all[at])
		}
	}

	printHeading(runs, objects)
	for _, c := range chosen {
		if alone {
			c.sides = c.sides[:len(c.sides)-1]
		}
		results, err := c.run(runs, profiles)
		if err != nil {
			return err
		}
		c.print(results, !alone)
	}
	return nil
}

// longRun is the wall time of a run that is not repeated.
const longRun = time.Minute

// run takes turns between the sides, so that a slow minute costs both.
func (c comparison) run(runs int, profiles string) (results [][]figures, err error) {
	servers, results := map[dataset]address{}, make([][]figures, len(c.sides))
	for run := range runs {
		for side, j := range c.sides {
			if run > 0 && results[side][0][wall] > longRun.Seconds() {
				continue
			}
			if _, running := servers[j.Data]; !running && j.Server.Kubeconfig == "" {
				server, stop, err := startServer(j.Data)
				if err != nil {
					return results, err
				}
				defer stop()
				servers[j.Data] = server
			}
			if j.Server.Kubeconfig == "" {
				j.Server = servers[j.Data]
				if err := j.control(context.Background(), "reset"); err != nil {
					return results, err
				}
			}
			if j.prepare != nil {
				if err := j.prepare(); err != nil {
					return results, err
				}
			}
			if profiles != "" {
				j.Profile = fmt.Sprintf("%s/%s-%c", profiles, c.name, 'a'+side)
			}
			out, err := command(j).Output()
			var result figures
			if err == nil {
				err = json.NewDecoder(bytes.NewReader(out)).Decode(&result)
			}
			if err != nil {
				return results, fmt.Errorf("%s: %w", c.name, err)
			}
			results[side] = append(results[side], result)
		}
	}
	return results, nil
}

func command(j job) *exec.Cmd {
	encoded, _ := json.Marshal(j) // A job is plain data.
	cmd := exec.Command(os.Args[0], "-child", string(encoded))
	cmd.Stderr = os.Stderr
	return cmd
}

// child is a process that runs until its input ends.
type child struct {
	cmd *exec.Cmd
	in  io.WriteCloser
	out *json.Decoder
}

func startChild(j job) (*child, error) {
	cmd := command(j)
	in, inErr := cmd.StdinPipe()
	out, outErr := cmd.StdoutPipe()
	return &child{cmd, in, json.NewDecoder(out)}, errors.Join(inErr, outErr, cmd.Start())
}

func (c *child) stop() {
	_ = c.in.Close()
	_ = c.cmd.Wait() // It has written its own error.
}

func startServer(data dataset) (server address, stop func(), err error) {
	c, err := startChild(job{Data: data})
	if err != nil {
		return server, nil, err
	}
	if err := c.out.Decode(&server); err != nil {
		c.stop()
		return server, nil, fmt.Errorf("starting the server: %w", err)
	}
	return server, c.stop, nil
}
