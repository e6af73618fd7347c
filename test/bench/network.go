package main

import (
	"context"
	"net"
	"sync/atomic"
)

// network has all connections of a client's process.
var network meteredDialer

// meteredDialer counts the bytes that its connections receive.
type meteredDialer struct{ received atomic.Int64 }

func (d *meteredDialer) dial(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	return meteredConn{conn.(*net.TCPConn), d}, nil
}

type meteredConn struct {
	*net.TCPConn
	dialer *meteredDialer
}

func (c meteredConn) Read(p []byte) (int, error) {
	n, err := c.TCPConn.Read(p)
	c.dialer.received.Add(int64(n))
	return n, err
}
