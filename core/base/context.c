/* Hands warnings to the caller, and tells the time. */
#include "core/base/context.h"

#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <time.h>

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

fx_status fx_warn_or_reject(const fx_context *ctx, fx_error *err, const char *fmt, ...)
{
    va_list args;
    va_start(args, fmt);
    vsnprintf(err->message, sizeof err->message, fmt, args);
    va_end(args);
    if (ctx->strict) {
        fx_error_hint(err, "without %s, fx reads the file as it is", fx_option("strict"));
        return FX_ERR_DATA;
    }
    fx_warn(ctx, "%s", err->message);
    return FX_OK;
}

fx_readers fx_context_readers(const fx_context *ctx)
{
    return ctx && ctx->readers ? atomic_load(ctx->readers) : FX_READERS_ANYONE;
}

void fx_context_add_input(const fx_context *ctx, int fd)
{
    fx_readers before = fx_context_readers(ctx);
    while (ctx && ctx->readers &&
           !atomic_compare_exchange_weak(ctx->readers, &before, fx_readers_of(fd, before)))
        continue;
}

double fx_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}
