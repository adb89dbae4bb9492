/* The symbols that programs built against release 1 call. Their fx_options end at `user`. The
 * parentheses keep the header's macros of the same names away. */
#include "core/fx.h"

enum { OPTIONS_SIZE = offsetof(fx_options, user) + sizeof(void *) };

fx_status(fx_pipe_new)(fx_pipe **pipe, const char *spec, const fx_options *options, fx_error *err)
{
    return fx_pipe_new_sized(OPTIONS_SIZE, pipe, spec, options, err);
}

fx_status(fx_pipe_from_words)(fx_pipe **pipe, const char *const *words, const fx_options *options,
                              fx_error *err)
{
    return fx_pipe_from_words_sized(OPTIONS_SIZE, pipe, words, options, err);
}

fx_status(fx_checkpoint_open)(fx_checkpoint **checkpoint, const char *path,
                              const fx_options *options, fx_error *err)
{
    return fx_checkpoint_open_sized(OPTIONS_SIZE, checkpoint, path, options, err);
}
