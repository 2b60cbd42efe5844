// Generated from kernels/product.slang.
#include <metal_stdlib>
#include <metal_math>
#include <metal_texture>
using namespace metal;
int dot_0(int4 x_0, int4 y_0)
{
    int i_0 = int(0);
    int result_0 = int(0);
    for(;;)
    {
        if(i_0 < int(4))
        {
        }
        else
        {
            break;
        }
        int result_1 = result_0 + x_0[i_0] * y_0[i_0];
        i_0 = i_0 + int(1);
        result_0 = result_1;
    }
    return result_0;
}

struct Share_0
{
    uint lane_0;
    uint line_0;
    uint firstRow_0;
    uint firstOutput_0;
    uint rows_0;
};

Share_0 Share_x24init_0(uint3 group_0, uint thread_0, uint rowCount_0)
{
    thread Share_0 _S1;
    (&_S1)->lane_0 = thread_0 % 8U;
    uint _S2 = thread_0 / 8U;
    (&_S1)->line_0 = _S2;
    (&_S1)->firstRow_0 = group_0.x * 128U + 4U * _S2;
    (&_S1)->firstOutput_0 = group_0.y * 32U;
    (&_S1)->rows_0 = rowCount_0;
    return _S1;
}

struct Multiply_0
{
    uint slot_0;
    uint taps_0;
    uint words_0;
    uint outputs_0;
    uint ending_0;
    float nextStep_0;
};

uint Share_rowWord_0(const Share_0 thread* this_0, const Multiply_0 constant* p_0, uint device* packed_0, int device* neighbours_0, uint i_1, uint chunk_0)
{
    uint row_0 = this_0->firstRow_0 + i_1;
    uint along_0 = chunk_0 + this_0->lane_0;
    bool _S3;
    if(row_0 >= (this_0->rows_0))
    {
        _S3 = true;
    }
    else
    {
        _S3 = along_0 >= (p_0->taps_0 * p_0->words_0);
    }
    if(_S3)
    {
        return 0U;
    }
    int _S4 = int(row_0);
    uint _S5 = p_0->taps_0;
    int source_0;
    if((p_0->taps_0) > 1U)
    {
        uint _S6 = row_0 * _S5;
        uint _S7 = along_0 / p_0->words_0;
        source_0 = neighbours_0[_S6 + _S7];
    }
    else
    {
        source_0 = _S4;
    }
    if(source_0 < int(0))
    {
        return 0U;
    }
    uint _S8 = uint(source_0) * p_0->words_0;
    uint _S9 = along_0 % p_0->words_0;
    return packed_0[_S8 + _S9];
}

uint Share_weightWord_0(const Share_0 thread* this_1, const Multiply_0 constant* p_1, uint device* weights_0, uint chunk_1)
{
    uint output_0 = this_1->firstOutput_0 + this_1->line_0;
    uint along_1 = chunk_1 + this_1->lane_0;
    uint length_0 = p_1->taps_0 * p_1->words_0;
    bool _S10;
    if(output_0 >= (p_1->outputs_0))
    {
        _S10 = true;
    }
    else
    {
        _S10 = along_1 >= length_0;
    }
    if(_S10)
    {
        return 0U;
    }
    return weights_0[output_0 * length_0 + along_1];
}

float4 silu_0(float4 x_1)
{
    return x_1 / (float4(1.0)  + exp(min(- x_1, float4(int4(int(80)) ))));
}

float roundEven_0(float x_2)
{
    float up_0 = floor(x_2 + 0.5);
    bool _S11;
    if((up_0 - x_2) == 0.5)
    {
        _S11 = (int(up_0) & int(1)) != int(0);
    }
    else
    {
        _S11 = false;
    }
    float _S12;
    if(_S11)
    {
        _S12 = up_0 - 1.0;
    }
    else
    {
        _S12 = up_0;
    }
    return _S12;
}

uint pack_0(float4 x_3, float step_0)
{
    uint i_2 = 0U;
    uint word_0 = 0U;
    for(;;)
    {
        if(i_2 < 4U)
        {
        }
        else
        {
            break;
        }
        uint word_1 = word_0 | ((uint(int(roundEven_0(clamp(x_3[i_2] / step_0, -127.0, 127.0)))) & 255U) << (8U * i_2));
        i_2 = i_2 + 1U;
        word_0 = word_1;
    }
    return word_0;
}

void Share_finish_0(const Share_0 thread* this_2, const Multiply_0 constant* p_2, packed_float4 device* affine_0, uint device* result_2, uint i_3, float4 sums_0)
{
    uint row_1 = this_2->firstRow_0 + i_3;
    uint quad_0 = this_2->firstOutput_0 / 4U + this_2->lane_0;
    uint quads_0 = p_2->outputs_0 / 4U;
    uint place_0 = row_1 * quads_0 + quad_0;
    bool _S13;
    if(row_1 >= (this_2->rows_0))
    {
        _S13 = true;
    }
    else
    {
        _S13 = quad_0 >= quads_0;
    }
    if(_S13)
    {
        return;
    }
    float4 value_0 = sums_0 * float4(*(affine_0+quad_0))  + float4(*(affine_0+(quads_0 + quad_0))) ;
    uint _S14 = p_2->ending_0;
    if((p_2->ending_0) == 2U)
    {
        *(result_2+place_0) = pack_0(silu_0(value_0), p_2->nextStep_0);
        return;
    }
    uint j_0 = 0U;
    for(;;)
    {
        if(j_0 < 4U)
        {
        }
        else
        {
            break;
        }
        uint _S15 = 4U * place_0 + j_0;
        uint device* _S16 = result_2+_S15;
        float _S17;
        if(_S14 == 1U)
        {
            _S17 = value_0[j_0] + (as_type<float>((*(result_2+_S15))));
        }
        else
        {
            _S17 = value_0[j_0];
        }
        *_S16 = (as_type<uint>((_S17)));
        j_0 = j_0 + 1U;
    }
    return;
}

struct EntryPointParams_0
{
    Multiply_0 p_3;
};

struct KernelContext_0
{
    EntryPointParams_0 constant* entryPointParams_0;
    uint device* entryPointParams_counts_0;
    uint device* entryPointParams_packed_0;
    int device* entryPointParams_neighbours_0;
    uint device* entryPointParams_weights_0;
    packed_float4 device* entryPointParams_affine_0;
    uint device* entryPointParams_result_0;
    array<uint, int(1024)> threadgroup* rowTile_0;
    array<uint, int(256)> threadgroup* weightTile_0;
};

[[kernel]] void multiply(uint3 sv_groupthreadid_0 [[thread_position_in_threadgroup]], uint3 group_1 [[threadgroup_position_in_grid]], EntryPointParams_0 constant* entryPointParams_1 [[buffer(0)]], uint device* entryPointParams_counts_1 [[buffer(1)]], uint device* entryPointParams_packed_1 [[buffer(2)]], int device* entryPointParams_neighbours_1 [[buffer(3)]], uint device* entryPointParams_weights_1 [[buffer(4)]], packed_float4 device* entryPointParams_affine_1 [[buffer(5)]], uint device* entryPointParams_result_1 [[buffer(6)]])
{
    uint i_4;
    thread KernelContext_0 kernelContext_0;
    (&kernelContext_0)->entryPointParams_0 = entryPointParams_1;
    (&kernelContext_0)->entryPointParams_counts_0 = entryPointParams_counts_1;
    (&kernelContext_0)->entryPointParams_packed_0 = entryPointParams_packed_1;
    (&kernelContext_0)->entryPointParams_neighbours_0 = entryPointParams_neighbours_1;
    (&kernelContext_0)->entryPointParams_weights_0 = entryPointParams_weights_1;
    (&kernelContext_0)->entryPointParams_affine_0 = entryPointParams_affine_1;
    (&kernelContext_0)->entryPointParams_result_0 = entryPointParams_result_1;
    threadgroup array<uint, int(1024)> rowTile_1;
    (&kernelContext_0)->rowTile_0 = &rowTile_1;
    threadgroup array<uint, int(256)> weightTile_1;
    (&kernelContext_0)->weightTile_0 = &weightTile_1;
    uint sv_groupindex_0 = (sv_groupthreadid_0[int(2)] + sv_groupthreadid_0[int(1)]) * 256U + sv_groupthreadid_0[int(0)];
    uint rows_1 = entryPointParams_counts_1[entryPointParams_1->p_3.slot_0];
    if((group_1.x * 128U) >= rows_1)
    {
        return;
    }
    Share_0 _S18 = Share_x24init_0(group_1, sv_groupindex_0, rows_1);
    int4 _S19 = int4(int(0)) ;
    thread array<int4, int(4)> sums_1;
    sums_1[int(0)] = _S19;
    sums_1[int(1)] = _S19;
    sums_1[int(2)] = _S19;
    sums_1[int(3)] = _S19;
    uint chunk_2 = 0U;
    for(;;)
    {
        if(chunk_2 < (entryPointParams_1->p_3.taps_0 * entryPointParams_1->p_3.words_0))
        {
        }
        else
        {
            break;
        }
        i_4 = 0U;
        for(;;)
        {
            if(i_4 < 4U)
            {
            }
            else
            {
                break;
            }
            thread Share_0 _S20 = _S18;
            uint _S21 = Share_rowWord_0(&_S20, &entryPointParams_1->p_3, (&kernelContext_0)->entryPointParams_packed_0, (&kernelContext_0)->entryPointParams_neighbours_0, i_4, chunk_2);
            (*(&kernelContext_0)->rowTile_0)[(4U * _S18.line_0 + i_4) * 8U + _S18.lane_0] = _S21;
            i_4 = i_4 + 1U;
        }
        thread Share_0 _S22 = _S18;
        uint _S23 = Share_weightWord_0(&_S22, &entryPointParams_1->p_3, (&kernelContext_0)->entryPointParams_weights_0, chunk_2);
        (*(&kernelContext_0)->weightTile_0)[sv_groupindex_0] = _S23;
        threadgroup_barrier(mem_flags::mem_threadgroup);
        uint k_0 = 0U;
        for(;;)
        {
            if(k_0 < 8U)
            {
            }
            else
            {
                break;
            }
            uint i_5 = 0U;
            for(;;)
            {
                if(i_5 < 4U)
                {
                }
                else
                {
                    break;
                }
                uint j_1 = 0U;
                for(;;)
                {
                    if(j_1 < 4U)
                    {
                    }
                    else
                    {
                        break;
                    }
                    sums_1[i_5][j_1] = dot_0(int4(int(char((*(&kernelContext_0)->rowTile_0)[(4U * _S18.line_0 + i_5) * 8U + k_0])), int(char(((*(&kernelContext_0)->rowTile_0)[(4U * _S18.line_0 + i_5) * 8U + k_0]) >> 8U)), int(char(((*(&kernelContext_0)->rowTile_0)[(4U * _S18.line_0 + i_5) * 8U + k_0]) >> 16U)), int(char(((*(&kernelContext_0)->rowTile_0)[(4U * _S18.line_0 + i_5) * 8U + k_0]) >> 24U))), int4(int(char((*(&kernelContext_0)->weightTile_0)[(4U * _S18.lane_0 + j_1) * 8U + k_0])), int(char(((*(&kernelContext_0)->weightTile_0)[(4U * _S18.lane_0 + j_1) * 8U + k_0]) >> 8U)), int(char(((*(&kernelContext_0)->weightTile_0)[(4U * _S18.lane_0 + j_1) * 8U + k_0]) >> 16U)), int(char(((*(&kernelContext_0)->weightTile_0)[(4U * _S18.lane_0 + j_1) * 8U + k_0]) >> 24U)))) + sums_1[i_5][j_1];
                    j_1 = j_1 + 1U;
                }
                i_5 = i_5 + 1U;
            }
            k_0 = k_0 + 1U;
        }
        threadgroup_barrier(mem_flags::mem_threadgroup);
        chunk_2 = chunk_2 + 8U;
    }
    i_4 = 0U;
    for(;;)
    {
        if(i_4 < 4U)
        {
        }
        else
        {
            break;
        }
        float4 _S24 = float4(sums_1[i_4]);
        thread Share_0 _S25 = _S18;
        Share_finish_0(&_S25, &entryPointParams_1->p_3, (&kernelContext_0)->entryPointParams_affine_0, (&kernelContext_0)->entryPointParams_result_0, i_4, _S24);
        i_4 = i_4 + 1U;
    }
    return;
}

