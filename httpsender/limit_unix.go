//go:build unix

package httpsender

import (
	"math"
	"syscall"
)

// getDescriptorLimit returns the soft RLIMIT_NOFILE.
func getDescriptorLimit() int {
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit); err != nil || limit.Cur > math.MaxInt32 {
		return assumedDescriptorLimit
	}
	return int(limit.Cur)
}
