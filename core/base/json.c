/* JSON helpers. */
#include "core/base/json.h"

#include <errno.h>

#include "core/base/encoding.h"
#include "core/base/text.h"

/* Takes one value from `rest`, which is the end of `size` bytes. */
static fx_status take_value(json_t **value, fx_cursor *rest, size_t size, size_t flags,
                            fx_error *err)
{
    json_error_t problem;
    errno = 0;
    *value = json_loadb(rest->left ? (const char *)rest->data : "", rest->left,
                        JSON_REJECT_DUPLICATES | flags, &problem);
    /* jansson reports some failed allocations as syntax errors, and overlooks others. */
    if (errno == ENOMEM)
        return fx_out_of_memory(err);
    fx_take(rest, FX_MIN((size_t)problem.position, rest->left));
    if (!*value)
        return fx_reject(err, "bad JSON at its byte %zu: %s", size - rest->left, problem.text);
    return FX_OK;
}

fx_status fx_json_parse(json_t **root, fx_span text, fx_error *err)
{
    fx_cursor rest = fx_cursor_over(fx_without_bom(text));
    *root = NULL;
    FX_TRY(fx_check_encoding(fx_without_bom(text), err));
    return take_value(root, &rest, text.size, 0, err);
}

/* Takes white space, and then the mark if it is next. */
static bool take_mark(fx_cursor *rest, char mark)
{
    while (rest->left && rest->data[0] && strchr(" \t\r\n", rest->data[0]))
        fx_take(rest, 1);
    bool is_next = rest->left && rest->data[0] == (uint8_t)mark;
    fx_take(rest, is_next);
    return is_next;
}

static fx_status expected(const char *what, size_t position, fx_error *err)
{
    return fx_reject(err, "bad JSON at its byte %zu: %s expected", position, what);
}

static fx_status take_member(fx_cursor *rest, size_t size, fx_json_member_fn *visit, void *user,
                             fx_error *err)
{
    enum { IN_PART = JSON_DECODE_ANY | JSON_DISABLE_EOF_CHECK };
    json_t *key = NULL, *value = NULL;
    fx_status st = take_value(&key, rest, size, IN_PART, err);
    if (st == FX_OK && (!json_is_string(key) || !take_mark(rest, ':')))
        st = expected("a key and ':'", size - rest->left, err);
    if (st == FX_OK)
        st = take_value(&value, rest, size, IN_PART, err);
    if (st == FX_OK)
        st = visit(user, json_string_value(key), value, err);
    json_decref(key);
    json_decref(value);
    return st;
}

fx_status fx_json_each_member(fx_span text, fx_json_member_fn *visit, void *user, fx_error *err)
{
    fx_cursor rest = fx_cursor_over(text);
    if (!take_mark(&rest, '{'))
        return expected("an object", text.size - rest.left, err);
    for (bool first = true; !take_mark(&rest, '}'); first = false) {
        if (!first && !take_mark(&rest, ','))
            return expected("',' or '}'", text.size - rest.left, err);
        FX_TRY(take_member(&rest, text.size, visit, user, err));
    }
    return take_mark(&rest, '}') || rest.left ? expected("the end", text.size - rest.left, err)
                                              : FX_OK;
}

void fx_json_string(fx_buf *out, const char *text)
{
    size_t plain = 0; /* Most texts need no escape, and are copied at once. */
    while (text[plain] >= ' ' && text[plain] <= '~' && text[plain] != '"' && text[plain] != '\\')
        plain++;
    fx_buf_puts(out, "\"");
    fx_buf_append(out, text, plain);
    for (fx_cursor rest = fx_cursor_over(fx_span_of(text + plain)); rest.left;) {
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
