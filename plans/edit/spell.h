/* Writes a value on one line, as a person would. */
#ifndef FX_PLANS_EDIT_SPELL_H
#define FX_PLANS_EDIT_SPELL_H

#include "plans/yaml/node.h"

/* Text is in `quote`, a character, if that is not 0; and else in quotes only if it needs them. */
void fx_spell_node(fx_buf *out, const fx_node *node, char quote);

#endif
