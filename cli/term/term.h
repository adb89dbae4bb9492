/* Talking to a person: messages, colour, sizes, and text that is safe to show. */
#ifndef FX_CLI_TERM_TERM_H
#define FX_CLI_TERM_TERM_H

#include <stdio.h>

#include "core/base/printable.h"
#include "core/base/table.h"
#include "core/keys/keyring.h"

typedef enum { CLI_DEBUG, CLI_INFO, CLI_WARNING, CLI_ERROR } cli_level;

typedef enum { CLI_PLAIN, CLI_BOLD, CLI_DIM, CLI_RED, CLI_YELLOW, CLI_GREEN, CLI_CYAN } cli_style;

void cli_term_init(void);
void cli_set_level(cli_level level, bool quiet);
/* True if a command is not to say what it did. */
bool cli_is_quiet(void);

/* False if the terminal cannot be trusted with anything but ASCII. */
bool cli_unicode(void);
/* The columns that output should fit, or 0 if it goes to no terminal. */
size_t cli_columns(FILE *stream);

/* `text` with control characters, and whatever the terminal cannot show, spelled as escapes.
 * The result lasts for the next seven calls. Everything that came from a user goes through it. */
const char *cli_safe(const char *text);

void cli_styled(FILE *stream, cli_style style, const char *fmt, ...) FX_PRINTF(3, 4);
/* Prints words from column `at`, wrapping to `indent` within `columns`, and ends the line. */
void cli_wrapped(FILE *stream, const char *text, size_t at, size_t indent, size_t columns);

/* Text on stdout, made safe and wrapped to its own indentation. */
void cli_paragraph(const char *fmt, ...) FX_PRINTF(1, 2);

/* Prints the table to stdout, and releases it. */
fx_status cli_table_print(fx_table *table, fx_error *err);

/* Takes the progress bar away, as every message does. */
void cli_status_clear(void);

/* A line on stderr, made safe. */
void cli_log(cli_level level, const char *fmt, ...) FX_PRINTF(2, 3);
/* True once such a line has been printed. */
bool cli_has_logged(void);
/* Prints a failure and its hint. */
void cli_report(const fx_error *err);

/* True if there is a terminal to put a question to. */
bool cli_can_ask(void);
/* Asks there, and takes anything but a yes for a no. */
bool cli_agrees_to_replace(const char *path);

/* "1.21 MiB" and "316,298". */
fx_label cli_size(uint64_t bytes);
fx_label cli_count(uint64_t count);

/* Draws a bar on stderr, once work has proved long.
 * It has the shape of fx_context's `progress`, and so is called by one thread at a time. */
void cli_progress(void *user, uint64_t done, uint64_t total);

/* Asks on the terminal, without echo. */
fx_passphrase_prompt cli_ask_passphrase;

/* Turns the echo back on, if it is off. For a signal handler, before it dies. */
void cli_restore_echo(void);

#endif
