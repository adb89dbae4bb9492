/* Hands warnings to the caller. */
#include "core/context.h"

#include <stdarg.h>
#include <stdio.h>

void fx_warn(const fx_context *ctx, const char *fmt, ...)
{
    fx_error note;
    va_list args;
    va_start(args, fmt);
    vsnprintf(note.message, sizeof note.message, fmt, args);
    va_end(args);
    if (ctx->warn)
        ctx->warn(ctx->user, note.message);
}

fx_status fx_doubt(const fx_context *ctx, fx_error *err, const char *fmt, ...)
{
    va_list args;
    va_start(args, fmt);
    vsnprintf(err->message, sizeof err->message, fmt, args);
    va_end(args);
    if (ctx->strict) {
        fx_error_hint(err, "'fx model save' without --strict reads the file as it is");
        return FX_ERR_DATA;
    }
    fx_warn(ctx, "%s", err->message);
    return FX_OK;
}
