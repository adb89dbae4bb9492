/* A federation's state files: exact protos of format version 1, which OpenFL can read too. */
#include "pipelines/api/files/state.h"

#include "core/base/path.h"
#include "pipelines/model_file.h"
#include "pipelines/pbuf/difference.h"
#include "pipelines/pbuf/pack.h"

static fx_status save(const fx_pipe *pipe, const char *path, const fx_model *model, fx_error *err)
{
    if (model->count == 0)
        return fx_fail(err, FX_ERR_USAGE, "cannot save '%s': it needs at least one array", path);
    fx_arena arena = {0};
    const char *folder = fx_path_parent(&arena, path);
    fx_status st = folder ? fx_path_make_folder(folder, err) : fx_out_of_memory(err);
    fx_arena_release(&arena);
    FX_TRY(st);

    fx_pipeline exact = fx_pipeline_exact(&pipe->pipeline);
    fx_pack_options packing = {.pipeline = &exact, .audience = fx_pipe_keys(pipe)};
    fx_write_options options = {.ctx = &pipe->caller.ctx, .replace = true, .particulars = &packing};
    return fx_model_save(model, path, &fx_format_pbuf, &options, &(uint64_t){0}, err);
}

fx_status fx_pipe_save_state(const fx_pipe *pipe, const char *path, const fx_array *arrays,
                             size_t count, int32_t round, fx_error *err)
{
    fx_model *model = NULL;
    fx_status st = fx_round_over_arrays(&model, arrays, count, round, err);
    if (st == FX_OK)
        st = save(pipe, path, model, err);
    fx_model_free(model);
    return st;
}

fx_status fx_state_read(fx_snapshot **model, const fx_pipe *pipe, const fx_model *file,
                        fx_error *err)
{
    FX_TRY(fx_require_base(file, err));
    FX_TRY(fx_check_stated_checksum(file, &pipe->caller.ctx, err));
    return fx_snapshot_of(model, file, fx_span_of(""), &pipe->caller.ctx, err);
}

fx_status fx_pipe_load_state(const fx_pipe *pipe, const char *path, fx_snapshot **model,
                             fx_error *err)
{
    fx_read_options options = fx_pipe_reading(pipe);
    fx_model *file = NULL;
    *model = NULL;
    fx_status st = fx_model_open(&file, path, &options, err);
    if (st == FX_OK)
        st = fx_state_read(model, pipe, file, err);
    fx_model_free(file);
    return st;
}
