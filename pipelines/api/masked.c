/* A site's masked upload, for callers of the library. A sender keeps the residual. */
#include <stdlib.h>

#include "pipelines/api/draft.h"

size_t fx_pipe_roster_size(const fx_pipe *pipe)
{
    return pipe->roster ? pipe->roster->count : 0;
}

fx_status fx_pipe_downloads(const fx_pipe *pipe, fx_pipe **downloads, fx_error *err)
{
    *downloads = pipe->roster ? malloc(sizeof **downloads) : fx_pipe_share(pipe);
    if (!*downloads)
        return fx_out_of_memory(err);
    if (pipe->roster)
        **downloads = (fx_pipe){pipe->caller, fx_masked_downloads(&pipe->pipeline),
                                .lender = fx_pipe_share(pipe)};
    return FX_OK;
}
