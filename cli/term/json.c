/* JSON output. */
#include "cli/term/json.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "core/base/json.h"
#include "core/base/text.h"

void cli_json_literal(cli_json *json, const char *key, const char *literal)
{
    if (json->needs_comma)
        fx_buf_puts(&json->text, ",");
    if (key) {
        fx_json_string(&json->text, key);
        fx_buf_puts(&json->text, ":");
    }
    fx_buf_puts(&json->text, literal);
    json->needs_comma = true;
}

void cli_json_open(cli_json *json, const char *key, char bracket)
{
    cli_json_literal(json, key, (char[]){bracket, '\0'});
    json->needs_comma = false;
}

cli_json cli_json_object(void)
{
    cli_json json = {.is_object = true};
    cli_json_open(&json, NULL, '{');
    return json;
}

void cli_json_close(cli_json *json, char bracket)
{
    fx_buf_append(&json->text, &bracket, 1);
    json->needs_comma = true;
}

void cli_json_string(cli_json *json, const char *key, const char *value)
{
    cli_json_literal(json, key, value ? "" : "null");
    if (value)
        fx_json_string(&json->text, value);
}

void cli_json_number(cli_json *json, const char *key, double value)
{
    cli_json_literal(json, key, isfinite(value) ? fx_format_double(value).text : "null");
}

void cli_json_integer(cli_json *json, const char *key, int64_t value)
{
    cli_json_literal(json, key, fx_label_printf("%" PRId64, value).text);
}

void cli_json_count(cli_json *json, const char *key, uint64_t value)
{
    cli_json_literal(json, key, fx_label_printf("%" PRIu64, value).text);
}

void cli_json_bool(cli_json *json, const char *key, bool value)
{
    cli_json_literal(json, key, value ? "true" : "false");
}

void cli_json_round(cli_json *json, bool has_round, int32_t round)
{
    if (has_round)
        cli_json_integer(json, "round", round);
    else
        cli_json_string(json, "round", NULL);
}

fx_status cli_json_print(cli_json *json, fx_error *err)
{
    fx_buf_puts(&json->text, json->is_object ? "}\n" : "\n");
    fx_status st = fx_buf_check(&json->text, err);
    if (st == FX_OK)
        fwrite(json->text.data, 1, json->text.size, stdout);
    fx_buf_release(&json->text);
    return st;
}
