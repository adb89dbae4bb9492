/* Reads a Python pickle into plain data. Nothing is imported or run: a call is only written down.
 */
#ifndef FX_CORE_FORMATS_TORCH_PICKLE_H
#define FX_CORE_FORMATS_TORCH_PICKLE_H

#include "core/base/arena.h"
#include "core/base/bytes.h"

typedef enum {
    FX_PY_OTHER, /* None, a float, bytes or a huge integer. */
    FX_PY_INT,   /* Or a bool. */
    FX_PY_TEXT,
    FX_PY_SEQUENCE,
    FX_PY_DICT,       /* Its items are key, value, key, value. */
    FX_PY_GLOBAL,     /* Its text is "module.name". */
    FX_PY_CALL,       /* Of the global in its text. Any items were set on the result. */
    FX_PY_PERSISTENT, /* A reference to outside the pickle. */
} fx_py_kind;

/* Values may be shared, and may contain themselves. */
typedef struct fx_py {
    fx_py_kind kind;
    bool seen, has_values; /* For whoever walks them. */
    int64_t number;
    const char *text; /* Empty for most kinds. */
    struct fx_py **items;
    size_t count;
    struct fx_py *argument;   /* Of a call, or a reference. */
    struct fx_py *attributes; /* What an object was given after it was made, or NULL. */
} fx_py;

typedef struct {
    fx_py *root;
    fx_py globals; /* A sequence of all that the pickle names. */
} fx_pickle;

fx_status fx_pickle_read(fx_pickle *pickle, fx_span bytes, fx_arena *arena, fx_error *err);

#endif
