/* The lines of a history's log: a number, a time, fields as NAME=VALUE, and two hashes. */
#ifndef FX_PIPELINES_ROUNDS_HISTORY_LOG_H
#define FX_PIPELINES_ROUNDS_HISTORY_LOG_H

#include "pipelines/rounds/history/history.h"

/* Numbers in the log have at most 18 digits. */
#define FX_LOG_LARGEST_NUMBER UINT64_C(999999999999999999)

/* Appends a line with these fields, each after a space, and takes it into `history`. A line that a
 * crash left unfinished is cut off first. */
fx_status fx_log_append(fx_history *history, uint64_t number, fx_buf *fields, fx_error *err);
void fx_log_put_metrics(fx_buf *fields, const fx_figure *metrics, size_t count);

/* Takes the lines of a whole log. */
fx_status fx_log_take(fx_history *history, fx_span text, fx_error *err);
/* Takes one line, which it cuts up and keeps. */
fx_status fx_log_take_line(fx_history *history, char *line, size_t line_number, fx_error *err);

/* BLAKE2b, of so many bytes, in hex. */
enum { FX_LOG_HASH_SIZE = 32 };
fx_label fx_log_hash(fx_span text);
fx_status fx_log_hash_file(const char *path, fx_label *hash, const fx_context *ctx, fx_error *err);

#endif
