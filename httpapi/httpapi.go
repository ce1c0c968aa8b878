// Package httpapi is the JSON API of a webhook settings page, as one http.Handler that an application
// mounts behind its own authentication. Each request acts on one tenant, through [hookretry.Engine.Tenant].
//
// The routes are described in openapi.yaml, which the handler also serves. Errors are RFC 9457 problem
// details. A secret is returned only on creation and rotation. An endpoint's policy, metadata and limits
// belong to the application: a request can neither read nor set them.
package httpapi

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"path"
	"slices"
	"strings"

	"github.com/hookretry/hookretry"
	"github.com/hookretry/hookretry/httpsender"
	"github.com/hookretry/hookretry/internal/validate"
)

// Config configures the handler. Engine and Tenant are required.
type Config struct {
	Engine *hookretry.Engine
	// Tenant returns the tenant that the request is authorized to manage. After an error, or for an
	// empty or invalid name, the response is 401 and has none of the error's text.
	Tenant func(*http.Request) (string, error)
	// AllowEmptyTenant lets Tenant return "", for an application whose endpoints have no tenant.
	AllowEmptyTenant bool
	// Prefix is the path at which the handler is mounted, such as "/api/webhooks". It can have the wildcards
	// of http.ServeMux, which Tenant reads with PathValue. Leave it empty under http.StripPrefix.
	Prefix string

	// CheckURL refuses an endpoint's URL as it is entered. Set it to the CheckURL of the engine's
	// httpsender.Sender. If nil, a URL must be http or https, and its host must have a public address.
	// The customer sees the Problem of a *hookretry.InvalidError, and a fixed text for any other error.
	CheckURL func(ctx context.Context, url string) error
	// MaxEndpoints is the number of endpoints at which a tenant can create no more, 20 if zero.
	MaxEndpoints int
	// PrepareEndpoint, if not nil, sets the application's own fields of an endpoint that a customer
	// creates, such as Policy, Scheme, Metadata and RateLimit.
	PrepareEndpoint func(*http.Request, *hookretry.EndpointConfig)
	// TrustedOrigins, such as "https://app.example.com", may write from a browser although they are not the
	// handler's origin. The handler sends no CORS headers.
	TrustedOrigins []string
	// Logger gets the error behind each 500, and at debug level that behind a 401 or a refused URL. It is
	// slog.Default() if nil.
	Logger *slog.Logger
}

const defaultMaxEndpoints = 20

type handler struct {
	config      Config // with its defaults filled in
	mux         *http.ServeMux
	crossOrigin *http.CrossOriginProtection
	createLocks *tenantLocks
}

// New validates config and returns the handler, which is safe for concurrent use.
func New(config Config) (http.Handler, error) {
	switch {
	case config.Engine == nil:
		return nil, newConfigError("Engine", "is nil")
	case config.Tenant == nil:
		return nil, newConfigError("Tenant", "is nil; it must return the tenant of an authenticated request")
	case config.MaxEndpoints < 0:
		return nil, newConfigError("MaxEndpoints", fmt.Sprintf("is %d, and must not be negative", config.MaxEndpoints))
	case config.Prefix != "" && config.Prefix[0] != '/':
		return nil, newConfigError("Prefix", fmt.Sprintf("is %q, and must start with a slash", config.Prefix))
	}
	config.MaxEndpoints, config.Logger = cmp.Or(config.MaxEndpoints, defaultMaxEndpoints), cmp.Or(config.Logger, slog.Default())
	if config.CheckURL == nil {
		sender, err := httpsender.New(httpsender.Config{}) // It never sends, so it has no connection to close.
		if err != nil {
			return nil, err
		}
		config.CheckURL = sender.CheckURL
	}
	h := &handler{config: config, mux: http.NewServeMux(), crossOrigin: http.NewCrossOriginProtection(), createLocks: newTenantLocks()}
	for _, origin := range config.TrustedOrigins {
		if err := h.crossOrigin.AddTrustedOrigin(origin); err != nil {
			return nil, newConfigError("TrustedOrigins", "has an "+err.Error())
		}
	}
	if err := h.registerRoutes(); err != nil {
		return nil, err
	}
	return h, nil
}

func newConfigError(field, problem string) error {
	return &hookretry.InvalidError{Field: "httpapi.Config." + field, Problem: problem}
}

// registerRoutes registers paths without methods, because the 404 and 405 of a ServeMux are plain text.
func (h *handler) registerRoutes() (err error) {
	defer func() {
		if value := recover(); value != nil { // ServeMux has no other way to validate a pattern.
			err = newConfigError("Prefix", fmt.Sprintf("is not a valid start of a pattern: %v", value))
		}
	}()
	routesByPath := map[string]map[string]route{}
	for _, entry := range listRoutes() {
		if routesByPath[entry.path] == nil {
			routesByPath[entry.path] = map[string]route{}
		}
		routesByPath[entry.path][entry.method] = entry
		if entry.method == http.MethodGet {
			routesByPath[entry.path][http.MethodHead] = entry
		}
	}
	for routePath, routesByMethod := range routesByPath {
		h.mux.HandleFunc(strings.TrimSuffix(h.config.Prefix, "/")+routePath, func(w http.ResponseWriter, r *http.Request) {
			route, found := routesByMethod[r.Method]
			if !found {
				allowed := strings.Join(slices.Sorted(maps.Keys(routesByMethod)), ", ")
				w.Header().Set("Allow", allowed)
				h.writeError(w, r, newProblem(http.StatusMethodNotAllowed, "method_not_allowed", "the method must be one of %s", allowed))
			} else if err := h.serveRoute(w, r, route); err != nil {
				h.writeError(w, r, err)
			}
		})
	}
	h.mux.HandleFunc("/", h.serveUnknownPath)
	return nil
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	if !strings.HasPrefix(r.URL.Path, "/") { // http.StripPrefix removed the slash with the prefix.
		r = r.Clone(r.Context())
		r.URL.Path, r.URL.RawPath = "/"+r.URL.Path, "/"+r.URL.EscapedPath()
	}
	// ServeMux would redirect to the clean path, which lacks any prefix that was stripped.
	if escapedPath := r.URL.EscapedPath(); path.Clean(escapedPath) != escapedPath {
		h.serveUnknownPath(w, r)
		return
	}
	h.mux.ServeHTTP(w, r)
}

func (h *handler) serveUnknownPath(w http.ResponseWriter, r *http.Request) {
	h.writeError(w, r, newProblem(http.StatusNotFound, "unknown_path", "no route has the path %.300q", r.URL.EscapedPath()))
}

func (h *handler) serveRoute(w http.ResponseWriter, r *http.Request, route route) error {
	if h.crossOrigin.Check(r) != nil {
		return newProblem(http.StatusForbidden, "cross_origin", "a browser cannot write from another origin")
	}
	tenant, err := h.resolveTenant(r)
	if err != nil {
		h.config.Logger.DebugContext(r.Context(), "httpapi: Config.Tenant refused a request", "error", err)
		return newProblem(http.StatusUnauthorized, "unauthorized", "the request is not authenticated")
	}
	query, err := parseQuery(r.URL.RawQuery, route.queryParameters)
	if err != nil {
		return err
	}
	return route.serve(&call{handler: h, writer: w, request: r, query: query, tenant: tenant, api: h.config.Engine.Tenant(tenant)}, r.Context())
}

func (h *handler) resolveTenant(r *http.Request) (string, error) {
	tenant, err := h.config.Tenant(r)
	if err != nil || (tenant == "" && h.config.AllowEmptyTenant) {
		return tenant, err
	}
	if err := validate.CheckID(tenant); err != nil {
		return "", fmt.Errorf("the tenant %w", err)
	}
	return tenant, nil
}
