/* A table of things that are not models. */
#include "core/formats/format.h"

#include <ctype.h>

#include "core/base/encoding.h"
#include "core/base/text.h"

static const char unpack_first[] = "unpack it, and give fx the model inside";
static const char list_formats[] = "'man fx-formats' lists what fx reads";

typedef struct {
    const char *start, *what, *hint;
} kind;

static const kind binary_kinds[] = {
    {"\x1f\x8b", "a gzip archive", unpack_first},
    {"\x28\xb5\x2f\xfd", "a zstd archive", unpack_first},
    {"\xfd"
     "7zXZ",
     "an xz archive", unpack_first},
    {"{L", "an XGBoost model in UBJSON",
     "convert it in Python: xgboost.Booster(model_file=OLD).save_model(\"NEW.json\")"},
};

static const kind fobs = {
    "d", "NVIDIA FLARE's FOBS",
    "give fx the job's FL_global_model.pt, or save nvflare.apis.dxo.from_file(OLD).data in Python"};

static const kind text_kinds[] = {
    {"version https://git-lfs", "a Git LFS pointer", "fetch the file itself with 'git lfs pull'"},
    {"<", "a web page (HTML)", "download the raw file, and not the page that shows it"},
    {"{", "JSON, such as the result of an analytics run",
     "read it as text: there are no tensors in it"},
    {"[", "JSON, such as the result of an analytics run",
     "read it as text: there are no tensors in it"},
    {"", "text", list_formats},
};

static bool is_text(fx_span bytes)
{
    for (size_t i = 0; i < bytes.size; i++)
        if (bytes.data[i] < ' ' && !isspace(bytes.data[i]))
            return false;
    return true;
}

static bool describe(fx_span head, const kind *kinds, size_t count, fx_error *err)
{
    for (size_t i = 0; i < count; i++) {
        if (fx_span_starts_with(head, kinds[i].start)) {
            fx_error_set(err, "it is not a model that fx can open: it is %s", kinds[i].what);
            fx_error_hint(err, "%s", kinds[i].hint);
            return true;
        }
    }
    return false;
}

/* A newline, a length, a newline and a name: a stump of a proto can pass for plain text. */
static bool starts_as_proto(fx_span head)
{
    fx_cursor rest = fx_cursor_over(head);
    if (fx_take_number(&rest, 1) != '\n')
        return false;
    fx_take_varint(&rest);
    return !rest.left || rest.data[0] == '\n';
}

bool fx_describe_foreign(fx_span head, fx_error *err)
{
    fx_span unmarked = fx_without_bom(head);
    /* Of texts, only JSON can be a model once it is saved anew. */
    if (fx_check_encoding(fx_span_starts_with(unmarked, "{") ? head : unmarked, err) != FX_OK)
        return true;
    if (!is_text(head))
        return describe(head, binary_kinds, FX_COUNT(binary_kinds), err) ||
               (memmem(head.data, head.size, "__fobs_", strlen("__fobs_")) &&
                describe(head, &fobs, 1, err));
    fx_cursor rest = fx_cursor_over(unmarked);
    while (rest.left && isspace(rest.data[0]))
        fx_take(&rest, 1);
    size_t kinds = FX_COUNT(text_kinds) - starts_as_proto(head);
    return describe((fx_span){rest.data, rest.left}, text_kinds, kinds, err);
}
