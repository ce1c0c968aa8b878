// Package enginetest tests the engine through its public API. Its non-test files hold what the
// root package's tests share with the suites here: the [Fixture], the reference [Model], and
// [RunFaultHistory], which checks invariants at each commit.
package enginetest
