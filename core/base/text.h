/* Strings: UTF-8, numbers, and the nearest name for a "did you mean". */
#ifndef FX_CORE_BASE_TEXT_H
#define FX_CORE_BASE_TEXT_H

#include "core/base/buf.h"

#define FX_NOT_UTF8 UINT32_MAX

/* A string returned by value, for use within one expression. */
typedef struct {
    char text[128];
} fx_label;

fx_label fx_label_printf(const char *fmt, ...) FX_PRINTF(1, 2);

fx_label fx_label_lower(const char *text);

/* Likewise, for what grows with a table: a list of its names, or a SPEC. Starts as {""}. */
typedef struct {
    char text[2048];
} fx_line;

/* Appends to the line, after `separator` unless the line is empty. */
void fx_line_add(fx_line *line, const char *separator, const char *fmt, ...) FX_PRINTF(3, 4);

/* NULL if the variable is unset or empty. */
const char *fx_environment(const char *name);

static inline bool fx_streq(const char *a, const char *b)
{
    return strcmp(a, b) == 0;
}

bool fx_starts_with(const char *text, const char *prefix);
bool fx_ends_with(const char *text, const char *suffix);

/* True if `word` is one of the space-separated `words`. */
bool fx_word_in(const char *word, const char *words);

static inline const char *fx_plural(uint64_t count)
{
    return count == 1 ? "" : "s";
}

/* Takes one code point from a cursor that is not empty; or one byte, giving FX_NOT_UTF8. */
uint32_t fx_utf8_take(fx_cursor *cursor);
bool fx_utf8_valid(fx_span text);
void fx_utf8_append(fx_buf *buf, uint32_t code_point);

/* True for what moves a terminal's cursor, or reorders the text around it. */
static inline bool fx_is_control(uint32_t point)
{
    return point < 0x20 || (point >= 0x7f && point < 0xa0) || point == 0x200e || point == 0x200f ||
           (point >= 0x2028 && point <= 0x202e) || (point >= 0x2066 && point <= 0x2069);
}

static inline fx_span fx_span_of(const char *text)
{
    return (fx_span){(const uint8_t *)text, strlen(text)};
}

/* The whole text must be one finite decimal number. */
bool fx_parse_number(const char *text, double *value);

/* The shortest text that reads back as `value`, laid out as Python's repr does. */
fx_label fx_format_double(double value);
/* The same, without the ".0" of a whole number. */
fx_label fx_format_number(double value);

/* Start with {.word = ...} and offer each candidate; `best` stays NULL if none is near. */
typedef struct {
    const char *word, *best;
    size_t distance;
} fx_suggestion;

void fx_suggest(fx_suggestion *suggestion, const char *candidate);

#endif
