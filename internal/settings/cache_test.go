package settings_test

import (
	"strings"
	"sync"
	"testing"

	"github.com/hookretry/hookretry/internal/settings"
	. "github.com/hookretry/hookretry/internal/testkit"
	"github.com/hookretry/hookretry/store"
)

// countBuilds requests each of endpointCount endpoints once, and returns how many values were built.
func countBuilds(cache *settings.Cache[int], endpointCount, settingsBytes int) int {
	row := store.Endpoint{Settings: store.Secret(strings.Repeat("x", settingsBytes))}
	buildCount := 0
	for i := range endpointCount {
		row.Key = store.EndpointKey(i + 1)
		cache.GetOrBuild(&row, func() int {
			buildCount++
			return i
		})
	}
	return buildCount
}

func TestFiftyThousandEndpointsInRotationAreBuiltOnce(t *testing.T) {
	const endpointCount, settingsBytes = 50_000, 250
	var cache settings.Cache[int]
	RequireEqual(t, "builds in the first round", countBuilds(&cache, endpointCount, settingsBytes), endpointCount)
	RequireEqual(t, "builds in the second round", countBuilds(&cache, endpointCount, settingsBytes), 0)
}

func TestAFullCacheRebuildsOnlySomeEndpoints(t *testing.T) {
	const endpointCount, settingsBytes = 1100, 32 << 10 // about 10% more than fits
	var cache settings.Cache[int]
	countBuilds(&cache, endpointCount, settingsBytes)
	buildCount := countBuilds(&cache, endpointCount, settingsBytes)
	if buildCount == 0 || buildCount > endpointCount/2 {
		t.Errorf("the second round built %d of %d values, expected some and at most half", buildCount, endpointCount)
	}
}

func TestAChangedEndpointIsBuiltAgain(t *testing.T) {
	for field, changed := range map[string]store.Endpoint{"ID": {ID: "a"}, "Policy": {Policy: "a"}, "Settings": {Settings: "a"}} {
		var cache settings.Cache[string]
		cache.GetOrBuild(&store.Endpoint{}, func() string { return "old" })
		RequireEqual(t, "the value after a change of "+field, cache.GetOrBuild(&changed, func() string { return "new" }), "new")
	}
}

// If a build blocked other keys, this test would deadlock.
func TestASlowBuildBlocksNoOtherKey(t *testing.T) {
	var cache settings.Cache[string]
	cache.GetOrBuild(&store.Endpoint{Key: 1}, func() string { return "cached" })
	started := make(chan struct{})
	released := make(chan struct{})
	var builder sync.WaitGroup
	defer builder.Wait()
	defer close(released)
	builder.Go(func() {
		cache.GetOrBuild(&store.Endpoint{Key: 2}, func() string {
			close(started)
			<-released
			return "slow"
		})
	})
	<-started
	build := func() string { return "built" }
	RequireEqual(t, "a cached key", cache.GetOrBuild(&store.Endpoint{Key: 1}, build), "cached")
	RequireEqual(t, "a new key", cache.GetOrBuild(&store.Endpoint{Key: 3}, build), "built")
}
