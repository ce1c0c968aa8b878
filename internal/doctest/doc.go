// Package doctest checks the snippets and links in the documentation, the output of the examples,
// and the import graph.
package doctest
