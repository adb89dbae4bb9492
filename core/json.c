/* JSON helpers. */
#include "core/json.h"

#include <errno.h>

#include "core/text.h"

fx_status fx_json_parse(json_t **root, fx_span text, fx_error *err)
{
    json_error_t problem;
    errno = 0;
    *root = json_loadb(text.size ? (const char *)text.data : "", text.size, JSON_REJECT_DUPLICATES,
                       &problem);
    /* jansson reports some failed allocations as syntax errors. */
    if (!*root && errno == ENOMEM)
        return fx_out_of_memory(err);
    if (!*root)
        return fx_reject(err, "bad JSON at its byte %d: %s", problem.position, problem.text);
    return FX_OK;
}

void fx_json_string(fx_buf *out, const char *text)
{
    fx_buf_puts(out, "\"");
    for (fx_cursor rest = fx_cursor_over(fx_span_of(text)); rest.left;) {
        uint32_t point = fx_utf8_take(&rest);
        if (point == '"' || point == '\\')
            fx_buf_printf(out, "\\%c", (char)point);
        else if (point == '\n')
            fx_buf_puts(out, "\\n");
        else if (fx_is_control(point))
            fx_buf_printf(out, "\\u%04x", point);
        else
            fx_utf8_append(out, point == FX_NOT_UTF8 ? 0xfffd : point);
    }
    fx_buf_puts(out, "\"");
}
