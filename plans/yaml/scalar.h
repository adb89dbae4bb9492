/* YAML 1.1's types as PyYAML reads them: `on` is true, 010 is 8, 1:30 is 90, and 1e-3 is text. */
#ifndef FX_PLANS_YAML_SCALAR_H
#define FX_PLANS_YAML_SCALAR_H

#include "plans/yaml/node.h"

/* The kind that `text` has when it is written without quotes. */
fx_node_kind fx_scalar_kind(const char *text);

/* A float as PyYAML writes it, and so reads it: 1e-05 would be text, and is spelt 1.0e-05. */
fx_label fx_scalar_spell_float(double number);

/* Gives a text node the kind, with its number and its canonical text. */
fx_status fx_scalar_convert(fx_node *node, fx_node_kind kind, fx_arena *arena, fx_error *err);

#endif
