/* Builds error messages. */
#include "core/base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static const char *program; /* NULL unless this is the command. */

const char *fx_program(void)
{
    return program ? program : "fx-pipelines";
}

void fx_set_program(const char *name)
{
    program = name;
}

fx_hint fx_hint_printf(const char *fmt, ...)
{
    fx_hint hint;
    va_list args;
    va_start(args, fmt);
    vsnprintf(hint.text, sizeof hint.text, fmt, args);
    va_end(args);
    return hint;
}

fx_hint fx_spell_option(const char *name)
{
    if (!program)
        return fx_hint_printf("the %s option", name);
    fx_hint flag = fx_hint_printf("--%s", name);
    for (char *gap = flag.text; (gap = strchr(gap, '_'));)
        *gap = '-';
    return flag;
}

static void append_cause(fx_error *err, const char *cause)
{
    /* The cause matters more than the end of an overlong prefix. */
    size_t cause_size = FX_MIN(strlen(cause), sizeof err->message - 256);
    size_t used = FX_MIN(strlen(err->message), sizeof err->message - cause_size - 3);
    snprintf(err->message + used, sizeof err->message - used, ": %.*s", (int)cause_size, cause);
}

void fx_error_set(fx_error *err, const char *fmt, ...)
{
    va_list args;
    va_start(args, fmt);
    vsnprintf(err->message, sizeof err->message, fmt, args);
    va_end(args);
    err->hint[0] = '\0';
}

void fx_error_hint(fx_error *err, const char *fmt, ...)
{
    va_list args;
    va_start(args, fmt);
    vsnprintf(err->hint, sizeof err->hint, fmt, args);
    va_end(args);
}

void fx_error_prefix(fx_error *err, const char *fmt, ...)
{
    char cause[sizeof err->message];
    memcpy(cause, err->message, sizeof cause);

    va_list args;
    va_start(args, fmt);
    vsnprintf(err->message, sizeof err->message, fmt, args);
    va_end(args);
    append_cause(err, cause);
}

void fx_error_set_no_memory(fx_error *err)
{
    fx_error_set(err, "out of memory");
    fx_error_hint(err, "free some memory, or lower %s", fx_option("threads"));
}

static const char *hint_for_errno(int number)
{
    switch (number) {
    case ENOENT:
    case ENOTDIR:
        return "check the path";
    case EACCES:
    case EPERM:
    case EROFS:
        return "check the permissions of the file and its folder";
    case ENOSPC:
    case EDQUOT:
        return "free some space, or write to another disk";
    case EFBIG:
    case EMFILE:
        return "raise the limit with ulimit";
    default:
        return "";
    }
}

int fx_error_set_errno(fx_error *err, const char *fmt, ...)
{
    int number = errno;
    char text[128];

    va_list args;
    va_start(args, fmt);
    vsnprintf(err->message, sizeof err->message, fmt, args);
    va_end(args);
    append_cause(err, strerror_r(number, text, sizeof text));
    fx_error_hint(err, "%s", hint_for_errno(number));
    return number == ENOMEM;
}
