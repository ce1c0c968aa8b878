openapi: 3.1.0
info:
  title: Webhook settings
  version: "1"
  description: >-
    Manages one tenant's webhook endpoints, and reads its delivery log. The application authenticates each
    request. A request body is a JSON object of at most 64 KiB, in which null means absent. An unknown field
    or query parameter is refused. Errors are RFC 9457 problem details. An unknown path is 404, and an
    unsupported method is 405. Lists are newest first.
servers:
  - {url: ., description: The directory from which this document is served.}
paths:
  /openapi.yaml:
    get:
      operationId: getOpenAPI
      summary: Get this document
      responses:
        "200": {description: This document., content: {application/yaml: {}}}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "422": {$ref: "#/components/responses/InvalidField"}
  /endpoints:
    get:
      operationId: listEndpoints
      summary: List endpoints
      parameters:
        - {name: enabled, in: query, schema: {type: boolean}}
        - {$ref: "#/components/parameters/Cursor"}
        - {$ref: "#/components/parameters/Limit"}
      responses:
        "200": {$ref: "#/components/responses/EndpointPage"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "422": {$ref: "#/components/responses/InvalidField"}
        "500": {$ref: "#/components/responses/InternalError"}
    post:
      operationId: createEndpoint
      summary: Create an endpoint
      description: >-
        The response has the secret, which cannot be read again.
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/NewEndpoint"}}}
      responses:
        "201": {$ref: "#/components/responses/CreatedEndpoint"}
        "400": {$ref: "#/components/responses/MalformedBody"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/CrossOrigin"}
        "409": {$ref: "#/components/responses/Conflict"}
        "413": {$ref: "#/components/responses/BodyTooLarge"}
        "415": {$ref: "#/components/responses/UnsupportedMediaType"}
        "422": {$ref: "#/components/responses/InvalidField"}
        "500": {$ref: "#/components/responses/InternalError"}
  /endpoints/{endpoint_id}:
    parameters: [{$ref: "#/components/parameters/EndpointID"}]
    get:
      operationId: getEndpoint
      summary: Get an endpoint
      responses:
        "200": {$ref: "#/components/responses/Endpoint"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "404": {$ref: "#/components/responses/NotFound"}
        "422": {$ref: "#/components/responses/InvalidField"}
        "500": {$ref: "#/components/responses/InternalError"}
    patch:
      operationId: editEndpoint
      summary: Edit an endpoint
      description: >-
        Each field that is present replaces the stored one as a whole. A URL or a header value that is sent back as
        it was shown keeps its stored value. When url changes to another origin, headers must be sent with their
        real values, or be empty.
      requestBody:
        content: {application/json: {schema: {$ref: "#/components/schemas/EndpointInput"}}}
      responses:
        "200": {$ref: "#/components/responses/Endpoint"}
        "400": {$ref: "#/components/responses/MalformedBody"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/CrossOrigin"}
        "404": {$ref: "#/components/responses/NotFound"}
        "413": {$ref: "#/components/responses/BodyTooLarge"}
        "415": {$ref: "#/components/responses/UnsupportedMediaType"}
        "422": {$ref: "#/components/responses/InvalidField"}
        "500": {$ref: "#/components/responses/InternalError"}
    delete:
      operationId: deleteEndpoint
      summary: Delete an endpoint and its deliveries
      responses:
        "204": {description: The endpoint was deleted.}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/CrossOrigin"}
        "404": {$ref: "#/components/responses/NotFound"}
        "422": {$ref: "#/components/responses/InvalidField"}
        "500": {$ref: "#/components/responses/InternalError"}
  /endpoints/{endpoint_id}/rotate-secret:
    parameters: [{$ref: "#/components/parameters/EndpointID"}]
    post:
      operationId: rotateSecret
      summary: Generate a new secret
      description: >-
        At most 4 old secrets can sign at once.
      requestBody:
        content: {application/json: {schema: {$ref: "#/components/schemas/Rotation"}}}
      responses:
        "200": {$ref: "#/components/responses/EndpointWithSecret"}
        "400": {$ref: "#/components/responses/MalformedBody"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/CrossOrigin"}
        "404": {$ref: "#/components/responses/NotFound"}
        "409": {$ref: "#/components/responses/Conflict"}
        "413": {$ref: "#/components/responses/BodyTooLarge"}
        "415": {$ref: "#/components/responses/UnsupportedMediaType"}
        "422": {$ref: "#/components/responses/InvalidField"}
        "500": {$ref: "#/components/responses/InternalError"}
  /endpoints/{endpoint_id}/pause:
    parameters: [{$ref: "#/components/parameters/EndpointID"}]
    post:
      operationId: pauseEndpoint
      summary: Pause an endpoint
      description: >-
        Its deliveries wait, and none is dropped.
      responses:
        "200": {$ref: "#/components/responses/Endpoint"}
        "400": {$ref: "#/components/responses/MalformedBody"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/CrossOrigin"}
        "404": {$ref: "#/components/responses/NotFound"}
        "413": {$ref: "#/components/responses/BodyTooLarge"}
        "415": {$ref: "#/components/responses/UnsupportedMediaType"}
        "422": {$ref: "#/components/responses/InvalidField"}
        "500": {$ref: "#/components/responses/InternalError"}
  /endpoints/{endpoint_id}/resume:
    parameters: [{$ref: "#/components/parameters/EndpointID"}]
    post:
      operationId: resumeEndpoint
      summary: Resume a paused endpoint
      responses:
        "200": {$ref: "#/components/responses/Endpoint"}
        "400": {$ref: "#/components/responses/MalformedBody"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/CrossOrigin"}
        "404": {$ref: "#/components/responses/NotFound"}
        "413": {$ref: "#/components/responses/BodyTooLarge"}
        "415": {$ref: "#/components/responses/UnsupportedMediaType"}
        "422": {$ref: "#/components/responses/InvalidField"}
        "500": {$ref: "#/components/responses/InternalError"}
  /endpoints/{endpoint_id}/enable:
    parameters: [{$ref: "#/components/parameters/EndpointID"}]
    post:
      operationId: enableEndpoint
      summary: Enable an endpoint and reset its streak
      description: >-
        It resends nothing; see recover and backfill.
      responses:
        "200": {$ref: "#/components/responses/Endpoint"}
        "400": {$ref: "#/components/responses/MalformedBody"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/CrossOrigin"}
        "404": {$ref: "#/components/responses/NotFound"}
        "413": {$ref: "#/components/responses/BodyTooLarge"}
        "415": {$ref: "#/components/responses/UnsupportedMediaType"}
        "422": {$ref: "#/components/responses/InvalidField"}
        "500": {$ref: "#/components/responses/InternalError"}
  /endpoints/{endpoint_id}/disable:
    parameters: [{$ref: "#/components/parameters/EndpointID"}]
    post:
      operationId: disableEndpoint
      summary: Disable an endpoint
      description: >-
        Its pending deliveries fail, and new events create none.
      responses:
        "200": {$ref: "#/components/responses/Endpoint"}
        "400": {$ref: "#/components/responses/MalformedBody"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/CrossOrigin"}
        "404": {$ref: "#/components/responses/NotFound"}
        "413": {$ref: "#/components/responses/BodyTooLarge"}
        "415": {$ref: "#/components/responses/UnsupportedMediaType"}
        "422": {$ref: "#/components/responses/InvalidField"}
        "500": {$ref: "#/components/responses/InternalError"}
  /endpoints/{endpoint_id}/test:
    parameters: [{$ref: "#/components/parameters/EndpointID"}]
    post:
      operationId: sendTest
      summary: Send a test event and wait for its result
      description: >-
        The event has the type webhook.test and gets one attempt. It is also sent to a disabled endpoint, which
        stays disabled, but not to a paused one.
      requestBody:
        content: {application/json: {schema: {$ref: "#/components/schemas/TestRequest"}}}
      responses:
        "200": {$ref: "#/components/responses/FinishedTest"}
        "202": {$ref: "#/components/responses/PendingTest"}
        "400": {$ref: "#/components/responses/MalformedBody"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/CrossOrigin"}
        "404": {$ref: "#/components/responses/NotFound"}
        "409": {$ref: "#/components/responses/Conflict"}
        "413": {$ref: "#/components/responses/BodyTooLarge"}
        "415": {$ref: "#/components/responses/UnsupportedMediaType"}
        "422": {$ref: "#/components/responses/InvalidField"}
        "500": {$ref: "#/components/responses/InternalError"}
  /endpoints/{endpoint_id}/recover:
    parameters: [{$ref: "#/components/parameters/EndpointID"}]
    post:
      operationId: recoverDeliveries
      summary: Redeliver an endpoint's failed deliveries
      description: >-
        It skips canceled deliveries, and is safe to repeat after an error.
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/Replay"}}}
      responses:
        "200": {$ref: "#/components/responses/Replayed"}
        "400": {$ref: "#/components/responses/MalformedBody"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/CrossOrigin"}
        "404": {$ref: "#/components/responses/NotFound"}
        "409": {$ref: "#/components/responses/Conflict"}
        "413": {$ref: "#/components/responses/BodyTooLarge"}
        "415": {$ref: "#/components/responses/UnsupportedMediaType"}
        "422": {$ref: "#/components/responses/InvalidField"}
        "500": {$ref: "#/components/responses/InternalError"}
  /endpoints/{endpoint_id}/backfill:
    parameters: [{$ref: "#/components/parameters/EndpointID"}]
    post:
      operationId: backfillDeliveries
      summary: Deliver the events that an endpoint missed while it was disabled
      description: >-
        It is safe to repeat.
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/Replay"}}}
      responses:
        "200": {$ref: "#/components/responses/Replayed"}
        "400": {$ref: "#/components/responses/MalformedBody"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/CrossOrigin"}
        "404": {$ref: "#/components/responses/NotFound"}
        "409": {$ref: "#/components/responses/Conflict"}
        "413": {$ref: "#/components/responses/BodyTooLarge"}
        "415": {$ref: "#/components/responses/UnsupportedMediaType"}
        "422": {$ref: "#/components/responses/InvalidField"}
        "500": {$ref: "#/components/responses/InternalError"}
  /deliveries:
    get:
      operationId: listDeliveries
      summary: List deliveries
      parameters:
        - {name: endpoint_id, in: query, schema: {type: string}}
        - {name: event_id, in: query, schema: {type: string}}
        - {name: event_type, in: query, schema: {type: string}}
        - {name: status, in: query, schema: {$ref: "#/components/schemas/Status"}}
        - {name: since, in: query, schema: {type: string, format: date-time}, description: "Published at or after."}
        - {name: until, in: query, schema: {type: string, format: date-time}, description: "Published before."}
        - {$ref: "#/components/parameters/Cursor"}
        - {$ref: "#/components/parameters/Limit"}
      responses:
        "200": {$ref: "#/components/responses/DeliveryPage"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "404": {$ref: "#/components/responses/NotFound"}
        "422": {$ref: "#/components/responses/InvalidField"}
        "500": {$ref: "#/components/responses/InternalError"}
  /deliveries/{delivery_id}:
    parameters: [{$ref: "#/components/parameters/DeliveryID"}]
    get:
      operationId: getDelivery
      summary: Get a delivery
      responses:
        "200": {$ref: "#/components/responses/Delivery"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "404": {$ref: "#/components/responses/NotFound"}
        "422": {$ref: "#/components/responses/InvalidField"}
        "500": {$ref: "#/components/responses/InternalError"}
  /deliveries/{delivery_id}/attempts:
    parameters: [{$ref: "#/components/parameters/DeliveryID"}]
    get:
      operationId: listAttempts
      summary: List a delivery's attempts, oldest first
      responses:
        "200": {$ref: "#/components/responses/Attempts"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "404": {$ref: "#/components/responses/NotFound"}
        "422": {$ref: "#/components/responses/InvalidField"}
        "500": {$ref: "#/components/responses/InternalError"}
  /deliveries/{delivery_id}/payload:
    parameters: [{$ref: "#/components/parameters/DeliveryID"}]
    get:
      operationId: getPayload
      summary: Get the body that a delivery sends
      responses:
        "200": {$ref: "#/components/responses/Payload"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "404": {$ref: "#/components/responses/NotFound"}
        "422": {$ref: "#/components/responses/InvalidField"}
        "500": {$ref: "#/components/responses/InternalError"}
  /deliveries/{delivery_id}/redeliver:
    parameters: [{$ref: "#/components/parameters/DeliveryID"}]
    post:
      operationId: redeliver
      summary: Give a delivery one more attempt, due now
      responses:
        "200": {$ref: "#/components/responses/Delivery"}
        "400": {$ref: "#/components/responses/MalformedBody"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/CrossOrigin"}
        "404": {$ref: "#/components/responses/NotFound"}
        "409": {$ref: "#/components/responses/Conflict"}
        "413": {$ref: "#/components/responses/BodyTooLarge"}
        "415": {$ref: "#/components/responses/UnsupportedMediaType"}
        "422": {$ref: "#/components/responses/InvalidField"}
        "500": {$ref: "#/components/responses/InternalError"}
  /deliveries/{delivery_id}/cancel:
    parameters: [{$ref: "#/components/parameters/DeliveryID"}]
    post:
      operationId: cancelDelivery
      summary: Cancel a pending delivery, or keep a failed one from being recovered
      description: >-
        It is refused while an attempt is in flight. Repeating it does nothing.
      responses:
        "200": {$ref: "#/components/responses/Delivery"}
        "400": {$ref: "#/components/responses/MalformedBody"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/CrossOrigin"}
        "404": {$ref: "#/components/responses/NotFound"}
        "409": {$ref: "#/components/responses/Conflict"}
        "413": {$ref: "#/components/responses/BodyTooLarge"}
        "415": {$ref: "#/components/responses/UnsupportedMediaType"}
        "422": {$ref: "#/components/responses/InvalidField"}
        "500": {$ref: "#/components/responses/InternalError"}
components:
  parameters:
    EndpointID: {name: endpoint_id, in: path, required: true, schema: {type: string}}
    DeliveryID: {name: delivery_id, in: path, required: true, schema: {type: string}}
    Cursor: {name: cursor, in: query, schema: {type: string}, description: The next_cursor of the previous page.}
    Limit: {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 250, default: 50}}
  responses:
    Endpoint:
      description: The endpoint.
      content: {application/json: {schema: {$ref: "#/components/schemas/Endpoint"}}}
    CreatedEndpoint:
      description: The new endpoint and its secret.
      headers: {Location: {schema: {type: string, format: uri-reference}}}
      content: {application/json: {schema: {$ref: "#/components/schemas/EndpointWithSecret"}}}
    EndpointWithSecret:
      description: The endpoint and its new secret.
      content: {application/json: {schema: {$ref: "#/components/schemas/EndpointWithSecret"}}}
    EndpointPage:
      description: A page of endpoints.
      content: {application/json: {schema: {$ref: "#/components/schemas/EndpointPage"}}}
    Delivery:
      description: The delivery.
      content: {application/json: {schema: {$ref: "#/components/schemas/Delivery"}}}
    DeliveryPage:
      description: A page of deliveries.
      content: {application/json: {schema: {$ref: "#/components/schemas/DeliveryPage"}}}
    Attempts:
      description: The attempts.
      content: {application/json: {schema: {$ref: "#/components/schemas/Attempts"}}}
    Payload:
      description: The payload.
      content: {application/json: {schema: {$ref: "#/components/schemas/Payload"}}}
    FinishedTest:
      description: The test delivery has succeeded or failed.
      content: {application/json: {schema: {$ref: "#/components/schemas/TestResult"}}}
    PendingTest:
      description: The test delivery did not finish within wait_seconds. Poll it by its id.
      content: {application/json: {schema: {$ref: "#/components/schemas/TestResult"}}}
    Replayed:
      description: The deliveries are pending.
      content: {application/json: {schema: {$ref: "#/components/schemas/ReplayResult"}}}
    MalformedBody:
      description: The body is not a JSON object.
      content: {application/problem+json: {schema: {$ref: "#/components/schemas/Problem"}}}
    Unauthorized:
      description: The request is not authenticated.
      content: {application/problem+json: {schema: {$ref: "#/components/schemas/Problem"}}}
    CrossOrigin:
      description: A browser sent a write from another origin.
      content: {application/problem+json: {schema: {$ref: "#/components/schemas/Problem"}}}
    NotFound:
      description: The tenant has no record with this id.
      content: {application/problem+json: {schema: {$ref: "#/components/schemas/Problem"}}}
    Conflict:
      description: The current state does not allow the operation. The code gives the cause.
      content: {application/problem+json: {schema: {$ref: "#/components/schemas/Problem"}}}
    BodyTooLarge:
      description: The body exceeds 64 KiB.
      content: {application/problem+json: {schema: {$ref: "#/components/schemas/Problem"}}}
    UnsupportedMediaType:
      description: The body is not application/json.
      content: {application/problem+json: {schema: {$ref: "#/components/schemas/Problem"}}}
    InvalidField:
      description: A body field or a query parameter is invalid or unknown.
      content: {application/problem+json: {schema: {$ref: "#/components/schemas/Problem"}}}
    InternalError:
      description: An internal error occurred.
      content: {application/problem+json: {schema: {$ref: "#/components/schemas/Problem"}}}
  schemas:
    EndpointInput:
      type: object
      additionalProperties: false
      properties:
        url: {type: string, maxLength: 4096}
        event_types:
          type: array
          maxItems: 1000
          items: {type: string}
          description: Exact types, or the patterns "*" and "order.*". An empty array means all.
        headers:
          type: object
          additionalProperties: {type: string}
          description: Added to each request. The names and values have at most 8 KiB in total.
    NewEndpoint:
      $ref: "#/components/schemas/EndpointInput"
      required: [url]
    EndpointFields:
      type: object
      required: [id, url, event_types, headers, signature, enabled, paused, streak, recent_successes, recent_failures, created_at]
      properties:
        id: {type: string}
        url:
          type: string
          description: >-
            Without credentials and query, and without the path if the endpoint is unsigned. It ends in
            "#[redacted]" if a part is omitted.
        event_types: {type: array, items: {type: string}}
        headers: {type: object, additionalProperties: {const: "[redacted]"}}
        signature: {type: string, enum: [timestamped, standard, none]}
        enabled: {type: boolean}
        paused: {type: boolean}
        streak: {type: integer, description: The consecutive failures that count toward a disable.}
        recent_successes: {type: integer, description: The successful attempts of the current UTC hour and the 23 before it.}
        recent_failures: {type: integer, description: The failed attempts of the same period.}
        created_at: {type: string, format: date-time}
        failing_since: {type: string, format: date-time, description: The first failed attempt since the last success or enable.}
        last_success_at: {type: string, format: date-time}
        last_failure_at: {type: string, format: date-time}
        overlap_ends_at: {type: string, format: date-time, description: When the last old secret stops signing.}
    Endpoint:
      $ref: "#/components/schemas/EndpointFields"
      unevaluatedProperties: false
    EndpointWithSecret:
      $ref: "#/components/schemas/EndpointFields"
      unevaluatedProperties: false
      properties:
        secret: {type: string, description: Absent only if signature is none.}
    EndpointPage:
      type: object
      additionalProperties: false
      required: [items]
      properties:
        items: {type: array, items: {$ref: "#/components/schemas/Endpoint"}}
        next_cursor: {type: string, description: Absent on the last page.}
    Rotation:
      type: object
      additionalProperties: false
      properties:
        overlap_seconds:
          type: integer
          minimum: 0
          maximum: 2592000
          default: 86400
          description: How long the old secret also signs. With 0, all old secrets stop signing at once.
    TestRequest:
      type: object
      additionalProperties: false
      properties:
        wait_seconds: {type: integer, minimum: 0, maximum: 60, default: 15}
    TestResult:
      type: object
      additionalProperties: false
      required: [delivery, attempts]
      properties:
        delivery: {$ref: "#/components/schemas/Delivery"}
        attempts: {type: array, items: {$ref: "#/components/schemas/Attempt"}}
    Replay:
      type: object
      additionalProperties: false
      required: [since]
      properties:
        since: {type: string, format: date-time, description: Published at or after.}
        until: {type: string, format: date-time, description: Published before.}
    ReplayResult:
      type: object
      additionalProperties: false
      required: [count]
      properties:
        count: {type: integer}
    Status: {type: string, enum: [pending, succeeded, failed]}
    Delivery:
      type: object
      additionalProperties: false
      required: [id, endpoint_id, event_id, event_type, status, attempt_count, published_at]
      properties:
        id: {type: string}
        imported_id: {type: string, description: "If present, the receiver gets it in place of id. A path accepts either."}
        endpoint_id: {type: string}
        event_id: {type: string}
        event_type: {type: string}
        status: {$ref: "#/components/schemas/Status"}
        reason: {type: string, description: Why it failed., examples: [exhausted, disabled, interrupted, canceled]}
        attempt_count: {type: integer, description: It excludes interrupted attempts.}
        published_at: {type: string, format: date-time}
        next_attempt_at: {type: string, format: date-time}
        last_attempt_at: {type: string, format: date-time}
        last_status_code: {type: integer}
    DeliveryPage:
      type: object
      additionalProperties: false
      required: [items]
      properties:
        items: {type: array, items: {$ref: "#/components/schemas/Delivery"}}
        next_cursor: {type: string, description: Absent on the last page.}
    Attempt:
      type: object
      additionalProperties: false
      required: [number, started_at, duration_ms, outcome]
      properties:
        number: {type: integer}
        started_at: {type: string, format: date-time}
        duration_ms: {type: integer}
        outcome:
          type: string
          enum: [succeeded, failed, interrupted]
          description: An interrupted attempt had an error on the sender's side, and does not count.
        extra: {type: boolean, description: "True if a redelivery, a recovery or a test requested it, so that it is not part of the schedule."}
        error_kind: {type: string, examples: [status, timeout, dns, refused, reset, eof, tls, protocol, blocked, url, other]}
        status_code: {type: integer}
        response_headers:
          type: object
          additionalProperties: {type: string}
          description: Those of a failed attempt, bounded and redacted.
        response_body: {type: string, description: "The first 4,096 bytes. It is the receiver's text, so escape it for display."}
    Attempts:
      type: object
      additionalProperties: false
      required: [items]
      properties:
        items: {type: array, items: {$ref: "#/components/schemas/Attempt"}}
    Payload:
      type: object
      additionalProperties: false
      oneOf: [{required: [body]}, {required: [body_base64]}]
      properties:
        content_type: {type: string, description: "If absent, it is application/json."}
        body: {type: string}
        body_base64: {type: string, contentEncoding: base64, description: Replaces body if that is not UTF-8.}
    Problem:
      type: object
      additionalProperties: false
      required: [type, title, status, detail, code]
      properties:
        type: {const: "about:blank"}
        title: {type: string}
        status: {type: integer}
        detail: {type: string}
        code:
          type: string
          enum: [malformed_body, unauthorized, cross_origin, not_found, unknown_path, method_not_allowed,
            endpoint_limit, endpoint_disabled, endpoint_paused, endpoint_unsigned, rotation_limit, delivery_finished,
            attempt_in_flight, body_too_large, unsupported_media_type, invalid_field, invalid_query, internal]
        field: {type: string, description: The body field or query parameter., examples: [url, "event_types[2]"]}
