// Goroutines that allocate, spin and talk over TCP, while the collector and the scheduler
// interrupt them with signals.
package main

import (
	"bufio"
	"fmt"
	"net"
	"runtime"
	"sync/atomic"
	"time"
)

type tree struct{ left, right *tree }

func build(depth int) *tree {
	if depth == 0 {
		return &tree{}
	}
	return &tree{build(depth - 1), build(depth - 1)}
}

func (t *tree) count() int {
	if t == nil {
		return 0
	}
	return 1 + t.left.count() + t.right.count()
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func main() {
	counts := make(chan int)
	for worker := 0; worker < 8; worker++ {
		go func() {
			total := 0
			for round := 0; round < 20; round++ {
				total += build(15).count()
			}
			counts <- total
		}()
	}
	total := 0
	for worker := 0; worker < 8; worker++ {
		total += <-counts
	}
	fmt.Println("nodes:", total)

	// This loop makes no call, so the collection ends only if a signal can stop it.
	var stop atomic.Bool
	go func() {
		for !stop.Load() {
		}
	}()
	time.Sleep(10 * time.Millisecond)
	runtime.GC()
	stop.Store(true)
	fmt.Println("a spinning goroutine was pre-empted")

	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	go func() { fmt.Fprintln(must(listener.Accept()), "hello over TCP") }()
	fmt.Print(must(bufio.NewReader(must(net.Dial("tcp", listener.Addr().String()))).ReadString('\n')))
}
