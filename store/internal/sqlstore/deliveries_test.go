package sqlstore

import (
	"context"
	"testing"

	"github.com/hookretry/hookretry/store"
)

// countingDB counts queries, and returns no rows. Package scalingtest runs the SQL on real databases.
type countingDB struct {
	DB
	queryCount *int
}

func (countingDB) Dialect() Dialect { return PostgreSQL }

func (db countingDB) Query(context.Context, string, []any, func(Row) error) error {
	*db.queryCount++
	return nil
}

func TestListingByKeyOrIDTakesOneQuery(t *testing.T) {
	key, all := store.Key{1}, store.KeyRange{Tenant: new("tenant"), To: store.MaxKey(), Limit: 100}
	for name, query := range map[string]store.DeliveryQuery{
		"key":         {KeyRange: store.KeyRange{From: key, To: key.Next(), Limit: 1}, Endpoint: 1},
		"event id":    {KeyRange: all, EventID: "id", Status: store.StatusFailed},
		"imported id": {KeyRange: all, ImportedID: "id"},
		"endpoint":    {KeyRange: all, Endpoint: 1, Status: store.StatusSucceeded},
	} {
		db := countingDB{queryCount: new(0)}
		if _, err := NewHistory(db).ListDeliveries(t.Context(), query); err != nil || *db.queryCount != 1 {
			t.Errorf("listing by %s took %d queries and returned %v, expected 1 query", name, *db.queryCount, err)
		}
	}
}
