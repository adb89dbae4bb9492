/* JSON: jansson reads it, and a few appends write it, which costs no tree and no memory. */
#ifndef FX_CORE_BASE_JSON_H
#define FX_CORE_BASE_JSON_H

#include <jansson.h>

#include "core/base/buf.h"

/* Refuses a key that occurs twice. Free the result with json_decref. */
fx_status fx_json_parse(json_t **root, fx_span text, fx_error *err);

/* Visits the members of an object one by one: the tree of a large one takes ten times its text. */
typedef fx_status fx_json_member_fn(void *user, const char *key, const json_t *value,
                                    fx_error *err);
fx_status fx_json_each_member(fx_span text, fx_json_member_fn *visit, void *user, fx_error *err);

/* Appends a quoted string. Control characters are escaped, so the text is safe on a terminal too,
 * and bytes that are not UTF-8 become U+FFFD. */
void fx_json_string(fx_buf *out, const char *text);

#endif
