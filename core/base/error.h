/* Failing with a message. Each function returns the status, so that a failure is one statement. */
#ifndef FX_CORE_BASE_ERROR_H
#define FX_CORE_BASE_ERROR_H

#include "core/base/public.h"

#define FX_PRINTF(format_index, first_index) \
    __attribute__((format(printf, format_index, first_index)))
#define FX_COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define FX_MIN(a, b) ((a) < (b) ? (a) : (b))
#define FX_MAX(a, b) ((a) > (b) ? (a) : (b))

/* Returns on failure. Only for functions that hold no resource at that point. */
#define FX_TRY(call)                 \
    do {                             \
        fx_status fx_tried = (call); \
        if (fx_tried != FX_OK)       \
            return fx_tried;         \
    } while (0)

/* The name by which a message calls the command. It is "fx-pipelines", which is never OpenFL's,
 * unless the command has said how it was called. It does so once, before it starts a thread. */
const char *fx_program(void);
void fx_set_program(const char *name);

/* A hint with arguments, for use within one expression. */
#define FX_HINT(...) fx_hint_printf(__VA_ARGS__).text
typedef struct {
    char text[sizeof((fx_error){0}.hint)];
} fx_hint;
fx_hint fx_hint_printf(const char *fmt, ...) FX_PRINTF(1, 2);

/* How a message names an option, likewise: "key_file" is "--key-file" in the command, and "the
 * key_file option" for a caller of the library. */
#define fx_option(name) fx_spell_option(name).text
fx_hint fx_spell_option(const char *name);

/* These are macros so that the compiler and the analyser see which status comes back. */
#define fx_fail(err, st, ...) (fx_error_set(err, __VA_ARGS__), (fx_status)(st))
#define fx_reject(err, ...) fx_fail(err, FX_ERR_DATA, __VA_ARGS__)
#define fx_fail_with_hint(err, st, hint, ...) \
    (fx_error_set(err, __VA_ARGS__), fx_error_hint(err, "%s", hint), (fx_status)(st))
#define fx_out_of_memory(err) (fx_error_set_no_memory(err), (fx_status)FX_ERR_NOMEM)
/* Appends the text of errno. Running out of memory is told apart from `st`. */
#define fx_fail_errno(err, st, ...) \
    (fx_error_set_errno(err, __VA_ARGS__) ? FX_ERR_NOMEM : (fx_status)(st))

void fx_error_set(fx_error *err, const char *fmt, ...) FX_PRINTF(2, 3);
void fx_error_hint(fx_error *err, const char *fmt, ...) FX_PRINTF(2, 3);
void fx_error_prefix(fx_error *err, const char *fmt, ...) FX_PRINTF(2, 3);
void fx_error_set_no_memory(fx_error *err);
int fx_error_set_errno(fx_error *err, const char *fmt, ...) FX_PRINTF(2, 3);

/* Prefixes the message, unless `st` is FX_OK. `st` is read twice, so it must be a variable. */
#define fx_wrap(err, st, ...) \
    (*&(st) != FX_OK ? fx_error_prefix(err, __VA_ARGS__) : (void)0, (fx_status)(st))

/* Gives a rejection the next step for a damaged file, unless it has a better one. */
static inline fx_status fx_blame_damage(fx_error *err, fx_status st)
{
    if (st == FX_ERR_DATA && !err->hint[0])
        fx_error_hint(err, "the file is damaged or incomplete: copy it again from its source");
    return st;
}

#endif
