//go:build !unix

package httpsender

func getDescriptorLimit() int { return assumedDescriptorLimit }
