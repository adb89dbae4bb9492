/* Reads a Python pickle into plain data. Nothing is imported or run: a call is only noted. */
#ifndef FX_CORE_FORMATS_PICKLE_PICKLE_H
#define FX_CORE_FORMATS_PICKLE_PICKLE_H

#include "core/base/arena.h"
#include "core/base/bytes.h"

typedef enum {
    FX_PY_OTHER, /* None, a float or a huge integer. */
    FX_PY_INT,   /* Or a bool. */
    FX_PY_TEXT,
    FX_PY_BYTES, /* Or text that cannot be a name: it is very long, or has a NUL in it. */
    FX_PY_SEQUENCE,
    FX_PY_DICT,       /* Its items are key, value, key, value. */
    FX_PY_GLOBAL,     /* Its text is "module.name". */
    FX_PY_CALL,       /* Of the global in its text. Any items were set on the result. */
    FX_PY_PERSISTENT, /* A reference to outside the pickle. */
} fx_py_kind;

/* Values may be shared, and may contain themselves. */
typedef struct fx_py {
    fx_py_kind kind;
    bool seen, searched, has_values, unfolded; /* For whoever walks them. */
    uint8_t visits;
    uint8_t opcode;   /* That made it. */
    int64_t number;   /* For text and bytes, their size; for a float, its bytes. */
    const char *text; /* Empty for most kinds. */
    union {
        struct fx_py **items;
        const uint8_t *data; /* Of text and bytes. It may point into the pickle. */
    };
    size_t count;
    struct fx_py *argument;   /* Of a call, or a reference. */
    struct fx_py *attributes; /* What an object was given after it was made, or NULL. */
} fx_py;

typedef struct {
    fx_py *root;
    fx_py globals;    /* A sequence of all that the pickle names. */
    fx_py references; /* Likewise, of all that is FX_PY_PERSISTENT. */
    size_t size;      /* Bytes may follow it. */
} fx_pickle;

fx_status fx_pickle_read(fx_pickle *pickle, fx_span bytes, fx_arena *arena, fx_error *err);

/* False if memory ran out. */
bool fx_py_append(fx_py *whole, fx_py *item, fx_arena *arena);
/* An empty value stands for an item that is not there, so lookups can be chained. */
fx_py *fx_py_item(const fx_py *sequence, size_t index);
/* Likewise, of a dict. */
fx_py *fx_py_get(const fx_py *dict, const char *key);
bool fx_py_is_dict(const fx_py *value);
/* Empty unless the value is text or bytes. */
fx_span fx_py_span(const fx_py *value);
/* False unless it is a sequence of sizes. Stores at most FX_MAX_RANK of them. */
bool fx_py_sizes(const fx_py *sequence, uint64_t *sizes);

#endif
