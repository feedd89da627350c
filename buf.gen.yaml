# Generates the TypeScript example's client: run `npm ci` in examples/typescript, then `buf generate` here.
# For another language, add its plugin; docs/other-languages.md has the details.
version: v2
clean: true
inputs:
  - directory: proto
plugins:
  - local: [node, examples/typescript/node_modules/@bufbuild/protoc-gen-es/bin/protoc-gen-es]
    out: examples/typescript/src/gen
    opt:
      - target=ts
      - import_extension=js
