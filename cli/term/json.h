/* Builds one line of JSON. Each `key` is NULL inside a list and at the top. */
#ifndef FX_CLI_TERM_JSON_H
#define FX_CLI_TERM_JSON_H

#include "core/base/buf.h"

/* Starts as {0} for any one value, or as cli_json_object(). */
typedef struct {
    fx_buf text;
    bool needs_comma, is_object;
} cli_json;

/* A line that is an object. Printing closes it. */
cli_json cli_json_object(void);

/* `bracket` is '{' or '['; to close, '}' or ']'. */
void cli_json_open(cli_json *json, const char *key, char bracket);
void cli_json_close(cli_json *json, char bracket);

/* NULL is written as null, and so is a number that is not finite: JSON has none. */
void cli_json_string(cli_json *json, const char *key, const char *value);
void cli_json_number(cli_json *json, const char *key, double value);
void cli_json_integer(cli_json *json, const char *key, int64_t value);
void cli_json_count(cli_json *json, const char *key, uint64_t value);
void cli_json_bool(cli_json *json, const char *key, bool value);
/* The key "round", which is null if there is none. */
void cli_json_round(cli_json *json, bool has_round, int32_t round);
/* `literal` is JSON already. */
void cli_json_literal(cli_json *json, const char *key, const char *literal);

/* Prints the line to stdout, and releases it. */
fx_status cli_json_print(cli_json *json, fx_error *err);

#endif
