version: "2"
linters:
  default: standard
  enable: [bodyclose, containedctx, errorlint, gosec, misspell, nilerr, noctx, nolintlint, revive, unconvert, unparam]
  settings:
    gosec:
      # Numbers are packed on purpose, randomness guards nothing but secrets, and paths are the caller's.
      excludes: [G115, G304, G404]
    staticcheck:
      dot-import-whitelist: [github.com/hookretry/hookretry/internal/testkit, github.com/hookretry/hookretry/internal/enginetest]
    revive:
      rules:
        - name: exported
        - name: package-comments
        - name: context-as-argument
        - name: error-return
        - name: indent-error-flow
        - name: receiver-naming
  exclusions:
    rules:
      - path: '_test\.go|^internal/(pgtest|sqlitetest)/|^bench/'
        linters: [gosec, containedctx]
formatters:
  enable: [gofmt]
