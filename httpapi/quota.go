package httpapi

import (
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"net/http"
	"time"

	"github.com/hookretry/hookretry"
)

// tenantLocks is a striped lock, so its size does not grow with the number of tenants.
type tenantLocks struct {
	seed    maphash.Seed
	stripes [64]chan struct{}
}

func newTenantLocks() *tenantLocks {
	locks := &tenantLocks{seed: maphash.MakeSeed()}
	for i := range locks.stripes {
		locks.stripes[i] = make(chan struct{}, 1)
	}
	return locks
}

func (l *tenantLocks) lockTenant(ctx context.Context, tenant string) (unlock func(), err error) {
	stripe := l.stripes[maphash.String(l.seed, tenant)%uint64(len(l.stripes))]
	select {
	case stripe <- struct{}{}:
		return func() { <-stripe }, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// quotaTimeout bounds the insert, the second count and the delete, which a disconnect does not interrupt.
const quotaTimeout = 30 * time.Second

// addEndpointWithinQuota enforces Config.MaxEndpoints. The engine has no conditional insert, so a lock
// serializes this handler's creates, and a second count detects those of other replicas. The last
// insert to commit sees all the others, so the endpoints that remain never exceed the limit.
func (c *call) addEndpointWithinQuota(ctx context.Context, config hookretry.EndpointConfig) (hookretry.Endpoint, error) {
	unlock, err := c.handler.createLocks.lockTenant(ctx, c.tenant)
	if err != nil {
		return hookretry.Endpoint{}, err
	}
	defer unlock()
	if err := c.checkQuota(ctx, 1); err != nil {
		return hookretry.Endpoint{}, err
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), quotaTimeout)
	defer cancel()
	endpoint, err := c.api.AddEndpoint(ctx, config)
	if err != nil {
		return hookretry.Endpoint{}, err
	}
	if err = c.checkQuota(ctx, 0); err == nil {
		return endpoint, nil
	}
	if deleteErr := c.api.DeleteEndpoint(ctx, endpoint.ID); deleteErr != nil && !errors.Is(deleteErr, hookretry.ErrNotFound) {
		err = fmt.Errorf("deleting endpoint %q, which failed the check of Config.MaxEndpoints: %w", endpoint.ID, deleteErr)
	}
	return hookretry.Endpoint{}, err
}

func (c *call) checkQuota(ctx context.Context, additionalCount int) error {
	count, err := c.api.CountEndpoints(ctx, hookretry.EndpointFilter{})
	if limit := c.handler.config.MaxEndpoints; err == nil && count+additionalCount > limit {
		return newProblem(http.StatusConflict, "endpoint_limit", "the limit of %d endpoints is reached; delete one first", limit)
	}
	return err
}
