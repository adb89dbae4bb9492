/* Writes a tree exactly as PyYAML's dump does, since a plan's hash is the hash of that text. */
#ifndef FX_PLANS_YAML_DUMP_H
#define FX_PLANS_YAML_DUMP_H

#include "plans/yaml/node.h"

/* Appends printable ASCII and newlines only. */
fx_status fx_yaml_dump(fx_node *root, fx_buf *out, fx_error *err);

#endif
