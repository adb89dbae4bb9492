/* Finds the config beside an adapter's weights. */
#include "core/formats/shards/adapter.h"

#include <limits.h>
#include <stdio.h>

#include "core/base/encoding.h"
#include "core/base/path.h"
#include "core/model/metadata.h"
#include "core/model/view.h"

static bool find_config(const fx_model *model, char path[static PATH_MAX])
{
    const char *name = fx_path_base(model->path);
    return model->input.is_file && fx_starts_with(name, FX_ADAPTER_WEIGHTS) &&
           snprintf(path, PATH_MAX, "%.*s" FX_ADAPTER_CONFIG, (int)(name - model->path),
                    model->path) < PATH_MAX &&
           fx_path_is_file(path);
}

/* Without its mark, on which PEFT would fail. */
static fx_status take_text(fx_model *model, fx_buf *file, fx_error *err)
{
    fx_span text = fx_without_bom(fx_buf_span(file));
    FX_TRY(fx_check_encoding(text, err));
    if (!fx_utf8_valid(text))
        return fx_fail_with_hint(err, FX_ERR_DATA, "save it as UTF-8", "it is not text in UTF-8");
    size_t mark = file->size - text.size;
    const char *string = fx_buf_text(file);
    FX_TRY(fx_buf_check(file, err));
    return fx_metadata_set(model, FX_ADAPTER_CONFIG, string + mark, err);
}

fx_status fx_adapter_take_config(fx_model *model, fx_error *err)
{
    char path[PATH_MAX];
    if (!find_config(model, path))
        return FX_OK;
    fx_buf text = {0};
    fx_status st = fx_read_file(path, FX_LARGEST_ADAPTER_CONFIG, &text, err);
    if (st == FX_OK) {
        st = take_text(model, &text, err);
        st = fx_wrap(err, st, "cannot read '%s'", path);
    }
    fx_buf_release(&text);
    return st;
}

const char *fx_adapter_config_of(const fx_model *model)
{
    return fx_metadata_get(model, FX_ADAPTER_CONFIG);
}

const char *fx_adapter_config_source(const fx_model *model, fx_arena *arena)
{
    char path[PATH_MAX];
    if (model->count)
        fx_view_trace(&model, &(const fx_tensor *){model->tensors});
    return fx_arena_strdup(arena, find_config(model, path) ? path : model->path);
}
