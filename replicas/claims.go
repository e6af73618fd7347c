package replicas

import (
	"k8s.io/apimachinery/pkg/util/sets"
)

// This file carries the gate's claims to the other replicas, and their answers back.
// The Leases' watch gives every replica the same order of writes. So of two claims of
// one workspace, the later is seen by the replica that made the earlier.

// claimSize keeps a report well below the 256 KiB that annotations may have.
const claimSize = 1000

func (s *sharer) answerClaims() {
	answers := map[string]claim{}
	for _, p := range s.roster.peers {
		if p.Holder == s.client.Self || p.Claim.Number == 0 {
			continue
		}
		answer := s.report.Answers[p.String()]
		if answer.Number != p.Claim.Number {
			theirs := s.roster.heldBy(p.Holder)
			// In this order, so that work which is refused next is not claimed at once.
			for _, cluster := range p.Claim.Workspaces {
				s.host.Disputed(cluster, theirs)
			}
			answer = claim{p.Claim.Number, s.host.Gate().Yield(p.Claim.Workspaces)}
		}
		answers[p.String()] = answer
	}
	s.report.Answers = answers
}

// claim must follow answerClaims, on the same roster.
func (s *sharer) claim() {
	gate := s.host.Gate()
	if s.report.Claim.Number != 0 {
		busy, answered := s.collectAnswers()
		if !answered {
			return
		}
		gate.Settle(busy)
		gate.SweepClaims(s.host.Has)
		s.report.Claim = claim{}
	}
	if workspaces := gate.NextClaim(claimSize); len(workspaces) > 0 {
		s.lastClaim++
		s.report.Claim = claim{s.lastClaim, workspaces}
	}
}

func (s *sharer) collectAnswers() (busy sets.Set[string], answered bool) {
	self, number := s.client.Self, s.report.Claim.Number
	// Once the roster shows the claim, it also shows every replica that joined before.
	if !s.roster.runs(self) || s.roster.peers[self.Identity].Claim.Number != number {
		return nil, false
	}
	busy = sets.New[string]()
	for _, p := range s.roster.peers {
		answer := p.Answers[self.String()]
		if p.Holder != self && answer.Number != number {
			return nil, false
		}
		busy.Insert(answer.Workspaces...)
	}
	return busy, true
}
