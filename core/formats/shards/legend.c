/* Reads labels and tokens from the files of transformers, tokenizers and timm. */
#include "core/formats/shards/legend.h"

#include <xxhash.h>

#include "core/base/encoding.h"
#include "core/base/input.h"
#include "core/base/limits.h"
#include "core/base/path.h"
#include "core/base/text.h"

typedef struct {
    fx_legend_kind kind;
    const char *file;
    const char *path[2]; /* To the entries, within the JSON. */
    bool is_whole;
} source;

/* A later one overrules an earlier one. */
static const source sources[] = {
    {FX_LEGEND_LABELS, "config.json", .path = {"label_names"}},
    {FX_LEGEND_LABELS, "config.json", .path = {"label2id"}},
    {FX_LEGEND_LABELS, "config.json", .path = {"id2label"}},
    {FX_LEGEND_LABEL_IDS, "config.json", .path = {"label2id"}},
    {FX_LEGEND_TOKENS, "vocab.txt", .is_whole = true},
    {FX_LEGEND_TOKENS, "vocab.json", .is_whole = true},
    {FX_LEGEND_TOKENS, "tokenizer.json", .path = {"model", "vocab"}, .is_whole = true},
    {FX_LEGEND_TOKENS, "tokenizer.json", .path = {"added_tokens"}},
    {FX_LEGEND_TOKENS, "added_tokens.json", .is_whole = false},
    {FX_LEGEND_TOKENS, "tokenizer_config.json", .path = {"added_tokens_decoder"}},
};

const char *fx_legend_noun(fx_legend_kind kind)
{
    return kind == FX_LEGEND_TOKENS ? "token" : "label";
}

static bool shares_file(const source *s)
{
    return s > sources && s[-1].kind == s->kind && fx_streq(s[-1].file, s->file);
}

/* A file that is not there has no text. */
static fx_status load(const char *folder, const char *name, fx_buf *text, fx_error *err)
{
    fx_arena arena = {0};
    const char *path = fx_path_join(&arena, folder, name);
    text->size = 0;
    fx_status st = !path                   ? fx_out_of_memory(err)
                   : fx_path_is_file(path) ? fx_read_file(path, FX_MAX_HEADER, text, err)
                                           : FX_OK;
    fx_arena_release(&arena);
    return st;
}

fx_status fx_legend_hash(uint64_t *hash, const char *folder, fx_legend_kind kind, fx_error *err)
{
    fx_buf text = {0};
    fx_status st = FX_OK;
    *hash = 0;
    for (const source *s = sources; s < sources + FX_COUNT(sources) && st == FX_OK; s++)
        if (s->kind == kind && !shares_file(s) && (st = load(folder, s->file, &text, err)) == FX_OK)
            *hash = XXH3_64bits_withSeed(text.data, text.size, *hash);
    fx_buf_release(&text);
    return st;
}

static void overwrite(uint8_t *at, size_t left, const char *old, const char *replacement)
{
    size_t size = strlen(old);
    if (left >= size && memcmp(at, old, size) == 0)
        memcpy(at, replacement, size);
}

/* Python writes three things that jansson refuses. A NUL becomes Unicode's picture of one. */
static void tame(fx_buf *json)
{
    bool is_quoted = false;
    for (size_t i = 0; i < json->size; i++) {
        uint8_t *at = json->data + i;
        if (*at == '"')
            is_quoted = !is_quoted;
        else if (*at == '\\')
            overwrite(at, json->size - i++, "\\u0000", "\\u2400");
        else if (!is_quoted && *at == 'I')
            overwrite(at, json->size - i, "Infinity", "0       ");
        else if (!is_quoted && *at == 'N')
            overwrite(at, json->size - i, "NaN", "0  ");
    }
}

/* Transformers calls a class that nobody has named LABEL_7. */
static bool add(fx_legend *legend, const char *number, const char *name)
{
    return !name || fx_streq(name, fx_label_printf("LABEL_%s", number).text) ||
           json_object_set_new(legend->names, number, json_string_nocheck(name)) == 0;
}

static fx_label decimal(json_int_t number)
{
    return fx_label_printf("%" JSON_INTEGER_FORMAT, number);
}

/* "name", ["name", score] or {"content": "name"} */
static const char *name_in(const json_t *entry)
{
    return json_string_value(json_is_array(entry)    ? json_array_get(entry, 0)
                             : json_is_object(entry) ? json_object_get(entry, "content")
                                                     : entry);
}

/* An object goes from names to numbers or the other way. A list is in order, or states ids. */
static bool add_entries(fx_legend *legend, json_t *entries, bool has_names_as_keys)
{
    bool ok = true;
    const char *key;
    json_t *value;
    json_object_foreach (entries, key, value) {
        if (json_is_integer(value) && has_names_as_keys)
            ok &= add(legend, decimal(json_integer_value(value)).text, key);
        else if (json_is_string(value) && has_names_as_keys)
            ok &= add(legend, json_string_value(value), key);
        else if (!has_names_as_keys)
            ok &= add(legend, key,
                      json_is_integer(value) ? decimal(json_integer_value(value)).text
                                             : name_in(value));
    }
    for (size_t i = 0; i < json_array_size(entries); i++) {
        const json_t *entry = json_array_get(entries, i), *id = json_object_get(entry, "id");
        ok &=
            add(legend, decimal(id ? json_integer_value(id) : (json_int_t)i).text, name_in(entry));
    }
    return ok;
}

static fx_status add_json(fx_legend *legend, const source *s, json_t *entries, fx_error *err)
{
    for (size_t i = 0; i < FX_COUNT(s->path) && s->path[i]; i++)
        entries = json_object_get(entries, s->path[i]);
    bool has_numbers_as_keys =
        s->path[0] && fx_word_in(s->path[0], "id2label added_tokens_decoder");
    legend->is_whole |= s->is_whole && entries;
    return add_entries(legend, entries, !has_numbers_as_keys) ? FX_OK : fx_out_of_memory(err);
}

static fx_status add_lines(fx_legend *legend, fx_buf *text, fx_error *err)
{
    /* To transformers, a mark would be part of the first token. */
    FX_TRY(fx_check_encoding(fx_buf_span(text), err));
    fx_buf_fill(text, 0, 1);
    FX_TRY(fx_buf_check(text, err));
    legend->is_whole = true;
    char *rest = (char *)text->data;
    for (json_int_t number = 0; rest && *rest; number++) {
        char *line = strsep(&rest, "\n");
        line[strcspn(line, "\r")] = '\0';
        if (!add(legend, decimal(number).text, line))
            return fx_out_of_memory(err);
    }
    return FX_OK;
}

fx_status fx_legend_take(fx_legend *legend, fx_legend_kind kind, const char *file, fx_buf *text,
                         fx_error *err)
{
    if (!legend->names && !(legend->names = json_object()))
        return fx_out_of_memory(err);
    if (!text->size)
        return FX_OK;
    if (fx_ends_with(file, ".txt"))
        return add_lines(legend, text, err);
    json_t *root;
    tame(text);
    fx_status st = fx_json_parse(&root, fx_buf_span(text), err);
    for (const source *s = sources; s < sources + FX_COUNT(sources) && st == FX_OK; s++)
        if (s->kind == kind && fx_streq(s->file, file))
            st = add_json(legend, s, root, err);
    json_decref(root);
    return st;
}

fx_status fx_legend_read(fx_legend *legend, const char *folder, fx_legend_kind kind, fx_error *err)
{
    fx_buf text = {0};
    fx_status st = FX_OK;
    for (const source *s = sources; s < sources + FX_COUNT(sources) && st == FX_OK; s++) {
        if (s->kind != kind || shares_file(s))
            continue;
        st = load(folder, s->file, &text, err);
        if (st == FX_OK)
            st = fx_legend_take(legend, kind, s->file, &text, err);
        st = fx_wrap(err, st, "cannot compare the %ss in '%s' of '%s'", fx_legend_noun(kind),
                     s->file, folder);
    }
    fx_buf_release(&text);
    return st;
}

void fx_legend_release(fx_legend *legend)
{
    json_decref(legend->names);
    *legend = (fx_legend){0};
}
