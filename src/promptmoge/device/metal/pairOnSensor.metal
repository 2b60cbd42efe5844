// Generated from kernels/fit.slang.
#include <metal_stdlib>
#include <metal_math>
#include <metal_texture>
using namespace metal;
struct Grids_0
{
    uint height_0;
    uint width_0;
    uint sensorHeight_0;
    uint sensorWidth_0;
};

struct EntryPointParams_0
{
    Grids_0 p_0;
};

struct KernelContext_0
{
    EntryPointParams_0 constant* entryPointParams_0;
    float device* entryPointParams_points_0;
    float device* entryPointParams_mask_0;
    float device* entryPointParams_sensor_0;
    float device* entryPointParams_confidence_0;
    packed_float2 device* entryPointParams_pairs_0;
};

[[kernel]] void pairOnSensor(uint3 id_0 [[thread_position_in_grid]], EntryPointParams_0 constant* entryPointParams_1 [[buffer(0)]], float device* entryPointParams_points_1 [[buffer(1)]], float device* entryPointParams_mask_1 [[buffer(2)]], float device* entryPointParams_sensor_1 [[buffer(3)]], float device* entryPointParams_confidence_1 [[buffer(4)]], packed_float2 device* entryPointParams_pairs_1 [[buffer(5)]])
{
    thread KernelContext_0 kernelContext_0;
    (&kernelContext_0)->entryPointParams_0 = entryPointParams_1;
    (&kernelContext_0)->entryPointParams_points_0 = entryPointParams_points_1;
    (&kernelContext_0)->entryPointParams_mask_0 = entryPointParams_mask_1;
    (&kernelContext_0)->entryPointParams_sensor_0 = entryPointParams_sensor_1;
    (&kernelContext_0)->entryPointParams_confidence_0 = entryPointParams_confidence_1;
    (&kernelContext_0)->entryPointParams_pairs_0 = entryPointParams_pairs_1;
    uint _S1 = id_0.x;
    if(_S1 >= (entryPointParams_1->p_0.sensorHeight_0 * entryPointParams_1->p_0.sensorWidth_0))
    {
        return;
    }
    uint _S2 = _S1 % entryPointParams_1->p_0.sensorWidth_0;
    uint _S3 = _S1 / entryPointParams_1->p_0.sensorWidth_0;
    uint2 cell_0 = uint2(_S2, _S3);
    uint2 size_0 = uint2(entryPointParams_1->p_0.width_0, entryPointParams_1->p_0.height_0);
    uint2 cells_0 = uint2(entryPointParams_1->p_0.sensorWidth_0, entryPointParams_1->p_0.sensorHeight_0);
    uint2 first_0 = cell_0 * size_0 / cells_0;
    uint2 _S4 = uint2(1U) ;
    uint2 last_0 = ((cell_0 + _S4) * size_0 + cells_0 - _S4) / cells_0;
    uint _S5 = last_0.x;
    uint _S6 = first_0.x;
    uint _S7 = last_0.y;
    uint _S8 = first_0.y;
    float area_0 = float((_S5 - _S6) * (_S7 - _S8));
    uint y_0 = _S8;
    float total_0 = 0.0;
    float visible_0 = 0.0;
    for(;;)
    {
        if(y_0 < _S7)
        {
        }
        else
        {
            break;
        }
        uint x_0 = _S6;
        for(;;)
        {
            if(x_0 < _S5)
            {
            }
            else
            {
                break;
            }
            float total_1 = total_0 + exp((&kernelContext_0)->entryPointParams_points_0[(2U * entryPointParams_1->p_0.height_0 + y_0) * entryPointParams_1->p_0.width_0 + x_0]);
            int _S9;
            if((&kernelContext_0)->entryPointParams_mask_0[y_0 * entryPointParams_1->p_0.width_0 + x_0] > 0.0)
            {
                _S9 = int(1);
            }
            else
            {
                _S9 = int(0);
            }
            float visible_1 = visible_0 + float(_S9);
            x_0 = x_0 + 1U;
            total_0 = total_1;
            visible_0 = visible_1;
        }
        y_0 = y_0 + 1U;
    }
    packed_float2 device* _S10 = (&kernelContext_0)->entryPointParams_pairs_0+_S1;
    float _S11 = total_0 / area_0;
    bool _S12;
    if((&kernelContext_0)->entryPointParams_confidence_0[_S1] >= 2.0)
    {
        _S12 = (visible_0 / area_0) > 0.99000000953674316;
    }
    else
    {
        _S12 = false;
    }
    if(_S12)
    {
        total_0 = (&kernelContext_0)->entryPointParams_sensor_0[_S1];
    }
    else
    {
        total_0 = 0.0;
    }
    *_S10 = packed_float2(float2(_S11, total_0)) ;
    return;
}

