// Package scalingtest has only tests. They count what the SQL stores read for each listing as the
// tables grow, compare the listings with the memory store's, and check the bounds of removal.
//
// The tolerance suits the default size. At a million rows SQLite's deeper B-trees can exceed it.
// To log the worst ratio of costs at that size:
//
//	go test ./store/internal/scalingtest -run BesideOtherRows -v -timeout 1h -rows 1000000
package scalingtest
