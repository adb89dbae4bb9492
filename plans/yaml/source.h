/* A text file as people save it, made uniform: UTF-8, no byte order mark, lines ending in LF. */
#ifndef FX_PLANS_YAML_SOURCE_H
#define FX_PLANS_YAML_SOURCE_H

#include "core/base/arena.h"
#include "core/base/text.h"

typedef struct fx_source fx_source;

/* Lines and columns count from 1, in characters. Line 0 means the file as a whole. */
typedef struct {
    const fx_source *source;
    uint32_t line, column, length;
} fx_mark;

struct fx_source {
    const char *path;
    const char *text;
    size_t size;
    bool had_bom, has_other_encoding;
    fx_mark included_at; /* For a defaults file: the line of the plan that names it. */
};

/* If the text itself is at fault, `failed_at` is set and the message leaves the place out. */
fx_status fx_source_read(fx_source *source, const char *path, fx_arena *arena, fx_mark *failed_at,
                         fx_error *err);
fx_status fx_source_decode(fx_source *source, fx_span bytes, fx_arena *arena, fx_mark *failed_at,
                           fx_error *err);

/* How many characters start within those bytes. */
size_t fx_count_characters(const char *text, size_t size);
/* The bytes in the first character of a text that is not empty. */
size_t fx_character_size(const char *text);

/* The place of a byte of the text, and the reverse. */
fx_mark fx_source_mark(const fx_source *source, size_t offset);
size_t fx_mark_offset(fx_mark at);

/* Prefixes a failure with "path:line:column", if the mark is set. */
fx_status fx_fail_at(fx_error *err, fx_status st, fx_mark at);

#endif
