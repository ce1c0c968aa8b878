package main

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/hookretry/hookretry"
)

// encryptionKeyVariable holds the first of the application's Config.EncryptionKeys, in base64.
const encryptionKeyVariable = "HOOKRETRY_ENCRYPTION_KEY"

// importFlags are the flags of both import commands.
type importFlags struct {
	db, schema   string
	create       bool
	policyNames  []string
	maxBodyBytes int
}

// importer reads records of one type, and passes them to the engine.
type importer[Record any] struct {
	decodeLine func([]byte) (Record, error)
	// describeRecord names a record by the fields that must be unique.
	describeRecord func(*Record) string
	importRecords  func(*hookretry.Engine, context.Context, []Record) (hookretry.ImportResult, error)
	// maxChunkRecords bounds the records of one call of importRecords.
	maxChunkRecords int
}

func newImportCommand(out *output) *cobra.Command {
	var flags importFlags
	endpoints := newImportSubcommand(out, &flags, "endpoints", "Import endpoints with their secrets, state and streaks",
		importer[hookretry.ImportedEndpoint]{decodeEndpointLine, describeImportedEndpoint, importEndpoints, 5000})
	endpoints.Flags().BoolVar(&flags.create, "create", false, "create the SQLite file or the tables if they do not exist")
	endpoints.Flags().StringSliceVar(&flags.policyNames, "policies", nil, "the names in the application's Config.Policies, which endpoints may use")
	deliveries := newImportSubcommand(out, &flags, "deliveries", "Import pending deliveries with their ids, attempt counts and due times",
		importer[hookretry.ImportedDelivery]{decodeDeliveryLine, describeImportedDelivery, (*hookretry.Engine).ImportDeliveries, 50_000})
	deliveries.Flags().IntVar(&flags.maxBodyBytes, "max-body-bytes", 1<<20, "the application's Config.MaxBodyBytes")
	return newCommandGroup("import", "Import another sender's endpoints and pending deliveries from JSON Lines", endpoints, deliveries)
}

func newImportSubcommand[Record any](out *output, flags *importFlags, name, short string, records importer[Record]) *cobra.Command {
	cmd := &cobra.Command{
		Use: name + " FILE", Short: short, Args: requireArgs("a JSON Lines file, or - for standard input", 1),
		Long:    short + ".\n\nIt is safe to repeat, and sends no mail. docs/migrating.md lists the keys of a line.",
		Example: fmt.Sprintf("  hookretry import %s --db webhooks.db %[1]s.jsonl", name),
	}
	cmd.Flags().StringVar(&flags.db, "db", "", "a SQLite path or a PostgreSQL URL (default $HOOKRETRY_DB)")
	cmd.Flags().StringVar(&flags.schema, "schema", "", "the PostgreSQL schema, if it is not on the search path")
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		input := os.Stdin
		if args[0] != "-" {
			if input, err = os.Open(args[0]); err != nil {
				return err
			}
			defer func() { _ = input.Close() }()
		}
		engine, s, err := flags.openEngine(cmd.Context())
		if err != nil {
			return err
		}
		result, err := records.importFile(cmd.Context(), engine, input, flags.maxBodyBytes)
		if err != nil && result.Added > 0 {
			err = fmt.Errorf("%w\n%d were added before this error; it is safe to import the whole file again", err, result.Added)
		}
		if err = errors.Join(err, s.Close()); err != nil {
			return err
		}
		return out.print(result, fmt.Sprintf("Imported %s: %d added, %d existed already.\n", name, result.Added, result.Existing))
	}
	return cmd
}

func (f *importFlags) openEngine(ctx context.Context) (*hookretry.Engine, closingStore, error) {
	config := hookretry.Config{MaxBodyBytes: f.maxBodyBytes, Policies: map[string]hookretry.Policy{}}
	for _, name := range f.policyNames {
		config.Policies[name] = hookretry.Policy{} // An import uses only the name.
	}
	if text := strings.TrimSpace(os.Getenv(encryptionKeyVariable)); text != "" {
		key, err := base64.StdEncoding.DecodeString(text)
		if err != nil || len(key) != 32 {
			return nil, nil, errors.New(encryptionKeyVariable + " must be 32 bytes in base64")
		}
		config.EncryptionKeys = [][]byte{key}
	}
	open := openStore
	if f.create {
		open = openOrCreateStore
	}
	db := cmp.Or(f.db, os.Getenv("HOOKRETRY_DB"))
	s, err := open(ctx, db, f.schema)
	if err != nil {
		if !f.create && isDatabaseMissing(db, f.schema, err) {
			err = fmt.Errorf("%w\nto create the database, run \"hookretry import endpoints\" with --create", err)
		}
		return nil, nil, err
	}
	config.Store = s
	engine, err := hookretry.New(config)
	if err != nil {
		return nil, nil, errors.Join(renameImportFields(err), s.Close())
	}
	return engine, s, nil
}

// isDatabaseMissing reports whether openStore returned openErr because the file or the tables do not exist.
func isDatabaseMissing(db, schema string, openErr error) bool {
	if strings.Contains(openErr.Error(), "its schema is version 0,") {
		return true
	}
	_, err := os.Stat(db) //nolint:gosec // The user names the database.
	return checkSQLiteFlags(db, schema) == nil && errors.Is(err, os.ErrNotExist)
}

// importEndpoints refuses to add plaintext secrets beside encrypted ones, or secrets that are encrypted
// with another key than the newest endpoint's.
func importEndpoints(engine *hookretry.Engine, ctx context.Context, endpoints []hookretry.ImportedEndpoint) (hookretry.ImportResult, error) { //nolint:revive // It has the signature of a method expression.
	page, err := engine.ListEndpoints(ctx, hookretry.EndpointFilter{Limit: 1})
	if err == nil && len(page.Items) > 0 && page.Items[0].Sealed {
		_, err = engine.Endpoint(ctx, page.Items[0].ID) // It fails if a key is set and does not open the endpoint.
		err = cmp.Or[error](err, &hookretry.InvalidError{Field: encryptionKeyVariable, Problem: "is not set, and this database has encrypted endpoints"})
	}
	if err != nil {
		return hookretry.ImportResult{}, err
	}
	return engine.ImportEndpoints(ctx, endpoints)
}

// maxChunkBytes bounds the input that is in memory at once.
const maxChunkBytes = 16 << 20

func (i importer[Record]) importFile(ctx context.Context, engine *hookretry.Engine, input *os.File, maxBodyBytes int) (total hookretry.ImportResult, err error) {
	reader, reporter := newLineReader(input, maxBodyBytes), newProgressReporter()
	defer reporter.bar.clear()
	for {
		records, lineNumbers, err := i.readChunk(reader)
		if err != nil || len(records) == 0 {
			return total, err
		}
		result, err := i.importRecords(engine, ctx, records)
		total.Added, total.Existing = total.Added+result.Added, total.Existing+result.Existing
		if recordErr, ok := errors.AsType[*hookretry.ImportError](err); ok {
			lineErr := renameImportFields(recordErr.Err)
			if errors.Is(recordErr.Err, hookretry.ErrNotFound) {
				lineErr = fmt.Errorf("%w; run \"hookretry import endpoints\" first, or correct endpoint_id", lineErr)
			}
			return total, reader.newLineError(lineNumbers[recordErr.Index], lineErr)
		} else if err != nil {
			return total, operationError{err}
		}
		reporter.reportProgress(fmt.Sprintf("importing: line %d", reader.lineNumber), reader.getReadFraction())
	}
}

// renameImportFields rewrites an API error to name JSON keys and flags instead of Go fields.
func renameImportFields(err error) error {
	return errors.New(strings.NewReplacer(
		"EndpointConfig.ID", "id", "EndpointConfig.Tenant", "tenant", "EndpointConfig.URL", "url", "EndpointConfig.Secret", "secret",
		"EndpointConfig.Scheme", "scheme", "EndpointConfig.EventTypes", "event_types", "EndpointConfig.Headers", "headers",
		"EndpointConfig.Metadata", "metadata", "EndpointConfig.Policy", "policy", "EndpointConfig.MaxInFlight", "max_in_flight",
		"EndpointConfig.RateLimit.PerSecond", "rate_limit.per_second", "EndpointConfig.RateLimit.Burst", "rate_limit.burst",
		"ImportedEndpoint.Streak", "streak", "ImportedEndpoint.FailingSince", "failing_since", "ImportedEndpoint.CreatedAt", "created_at",
		"ImportedDelivery.ID", "id", "ImportedDelivery.Attempts", "attempts", "ImportedDelivery.PublishedAt", "published_at",
		"ImportedDelivery.NextAttemptAt", "next_attempt_at", "Event.ID", "event_id", "Event.Type", "event_type", "Event.Tenant", "tenant",
		"Event.Body", "body", "Event.ContentType", "content_type", "Event.Metadata", "metadata",
		"Config.Policies", "--policies", "Config.MaxBodyBytes", "--max-body-bytes",
	).Replace(strings.TrimPrefix(err.Error(), "hookretry: ")))
}
