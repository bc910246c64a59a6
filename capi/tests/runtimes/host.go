// Computes on many goroutines, which grow their stacks, allocate, call C and recover from faults.
// The arguments say what else it does: "install", "profile" and "crash".
package main

// #include "native.h"
import "C"

import (
	"fmt"
	"os"
	"runtime"
	"strings"
)

type link struct {
	next  *link
	value uint64
}

//go:noinline
func read(item *link) (value uint64) {
	defer func() {
		if _, isFault := recover().(runtime.Error); isFault {
			value = 7
		}
	}()
	return item.value
}

//go:noinline
func descend(depth int, item *link) uint64 {
	value := item.value
	for turn := uint64(0); turn < 2000; turn++ {
		value = value*33 + value>>5 + turn
	}
	if depth == 0 {
		return value + read(nil)
	}
	return descend(depth-1, &link{item, value}) + read(item)
}

func compute() (sum uint64) {
	const goroutines = 200
	results := make(chan uint64)
	for seed := 0; seed < goroutines; seed++ {
		go func(seed int) {
			results <- descend(seed*3, &link{nil, uint64(C.native_work(C.long(seed)))})
		}(seed)
	}
	for seed := 0; seed < goroutines; seed++ {
		sum += <-results
		if seed%50 == 0 {
			runtime.GC()
		}
	}
	return sum
}

func main() {
	does := func(word string) bool { return strings.Contains(strings.Join(os.Args[1:], " "), word) }
	if does("install") {
		C.install_crash_handler()
	}
	if does("profile") {
		// Go has a handler for every signal.
		C.start_profiler(1)
	}
	sum := compute()
	for does("profile") && C.has_samples() == 0 {
		if compute() != sum {
			panic("the result has changed")
		}
	}
	fmt.Println("result", sum)
	if does("crash") {
		C.native_crash()
	}
	if does("profile") {
		C.stop_profiler()
	}
}
