package pgtest

import (
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// preciseTimer sleeps on a timerfd. time.Sleep waits in epoll, whose timeout is in whole
// milliseconds, so with several connections it turns a 1 ms delay into up to 2 ms.
type preciseTimer struct {
	descriptor int
	file       *os.File
}

func newPreciseTimer() (preciseTimer, error) {
	descriptor, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
	if err != nil {
		return preciseTimer{}, err
	}
	return preciseTimer{descriptor, os.NewFile(uintptr(descriptor), "timerfd")}, nil
}

func (t preciseTimer) sleepUntil(deadline time.Time) error {
	remaining := time.Until(deadline)
	if remaining <= 0 {
		return nil
	}
	if err := unix.TimerfdSettime(t.descriptor, 0, &unix.ItimerSpec{Value: unix.NsecToTimespec(int64(remaining))}, nil); err != nil {
		return err
	}
	var expirationCount [8]byte
	_, err := t.file.Read(expirationCount[:])
	return err
}

func (t preciseTimer) close() { _ = t.file.Close() }
