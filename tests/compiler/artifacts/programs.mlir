// Sources of the artifacts that no JAX function gives. generate.py cuts this file at the rules.

// ---- checked/other_ops
!v = tensor<2xf32>
!m = tensor<2x2xf32>
!s = tensor<f32>
!i = tensor<i32>
func.func @main() -> (!m, !v, !v, !i, !v, !m, !s, !v, !m, !v, !v, !i, !v, !m, !s, !v) {
  %v0 = stablehlo.constant dense<[3.0, 1.0]> : !v
  %m0 = stablehlo.constant dense<[[1.0, 2.0], [3.0, 4.0]]> : !m
  %p0 = stablehlo.constant dense<false> : tensor<i1>
  %h0 = stablehlo.constant dense<[256.0, 1.0, 1.0]> : tensor<3xbf16>
  %v, %m, %p, %h = stablehlo.optimization_barrier %v0, %m0, %p0, %h0 : !v, !m, tensor<i1>, tensor<3xbf16>
  %two = stablehlo.constant dense<2.0> : !s
  %0 = stablehlo.broadcast %v, sizes = [2] : (!v) -> !m
  %1 = stablehlo.dot %m, %v : (!m, !v) -> !v
  %2 = "stablehlo.map"(%v) ({
  ^bb0(%a: !s):
    %r = stablehlo.multiply %a, %two : !s
    stablehlo.return %r : !s
  }) {dimensions = array<i64: 0>} : (!v) -> !v
  %3 = stablehlo.get_dimension_size %h, dim = 0 : (tensor<3xbf16>) -> !i
  %pair = stablehlo.tuple %v, %1 : tuple<!v, !v>
  %4 = "stablehlo.if"(%p) ({
    stablehlo.return %v : !v
  }, {
    %r = stablehlo.get_tuple_element %pair[1] : (tuple<!v, !v>) -> !v
    stablehlo.return %r : !v
  }) : (tensor<i1>) -> !v
  %5 = "stablehlo.batch_norm_inference"(%m, %v, %v, %v, %v) {epsilon = 1.0 : f32, feature_index = 1 : i64}
      : (!m, !v, !v, !v, !v) -> !m
  %zero = stablehlo.constant dense<0.0> : tensor<bf16>
  %6 = "stablehlo.reduce"(%h, %zero) ({
  ^bb0(%a: !s, %b: !s):
    %r = stablehlo.add %a, %b : !s
    stablehlo.return %r : !s
  }) {dimensions = array<i64: 0>} : (tensor<3xbf16>, tensor<bf16>) -> !s
  %7 = "stablehlo.sort"(%v) ({
  ^bb0(%a: !s, %b: !s):
    %r = stablehlo.compare LT, %a, %b : (!s, !s) -> tensor<i1>
    stablehlo.return %r : tensor<i1>
  }) {dimension = -1 : i64} : (!v) -> !v
  %e0 = stablehlo.constant dense<[[3.0, 1.0], [3.0, 1.0]]> : !m
  %e1 = stablehlo.constant dense<[5.0, 13.0]> : !v
  %e2 = stablehlo.constant dense<[6.0, 2.0]> : !v
  %e3 = stablehlo.constant dense<3> : !i
  %e5 = stablehlo.constant dense<[[0.0, 1.7071068], [3.0, 3.1213203]]> : !m
  %e6 = stablehlo.constant dense<258.0> : !s
  %e7 = stablehlo.constant dense<[1.0, 3.0]> : !v
  return %0, %1, %2, %3, %4, %5, %6, %7, %e0, %e1, %e2, %e3, %e1, %e5, %e6, %e7
      : !m, !v, !v, !i, !v, !m, !s, !v, !m, !v, !v, !i, !v, !m, !s, !v
}

// ---- checked/captures
// A loop in a branch in a loop. Each uses values from every level around it.
!i = tensor<i32>
func.func @main() -> (!i, !i) {
  %zero = stablehlo.constant dense<0> : !i
  %one = stablehlo.constant dense<1> : !i
  %given = stablehlo.constant dense<3> : !i
  %limit = stablehlo.optimization_barrier %given : !i
  %step = stablehlo.multiply %limit, %limit : !i
  %outer:2 = stablehlo.while(%n = %zero, %sum = %zero) : !i, !i cond {
    %more = stablehlo.compare LT, %n, %limit : (!i, !i) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %next = stablehlo.add %n, %one : !i
    %added = "stablehlo.case"(%n) ({
      stablehlo.return %limit : !i
    }, {
      %inner:2 = stablehlo.while(%k = %zero, %part = %sum) : !i, !i cond {
        %again = stablehlo.compare LT, %k, %next : (!i, !i) -> tensor<i1>
        stablehlo.return %again : tensor<i1>
      } do {
        %k1 = stablehlo.add %k, %one : !i
        %part1 = stablehlo.add %part, %step : !i
        stablehlo.return %k1, %part1 : !i, !i
      }
      stablehlo.return %inner#1 : !i
    }) : (!i) -> !i
    stablehlo.return %next, %added : !i, !i
  }
  %expected = stablehlo.constant dense<48> : !i
  return %outer#1, %expected : !i, !i
}

// ---- checked/rewritten_calls
!v = tensor<3xf32>
!n = tensor<3xi32>
module attributes {mhlo.num_partitions = 1 : i32, mhlo.num_replicas = 1 : i32} {
  sdy.mesh @mesh = <["i"=1]>
  func.func private @farther(%a: tensor<f32>, %b: tensor<f32>, %i: tensor<i32>, %j: tensor<i32>) -> tensor<i1> {
    %0 = stablehlo.abs %a : tensor<f32>
    %1 = stablehlo.abs %b : tensor<f32>
    %2 = stablehlo.compare GT, %0, %1 : (tensor<f32>, tensor<f32>) -> tensor<i1>
    return %2 : tensor<i1>
  }
  func.func @main() -> (tensor<2xi32>, !v, !v, !v, tensor<1xi32>, tensor<2xi32>, !v, !v, !v, tensor<1xi32>) {
    %given = stablehlo.constant dense<[1.0, -3.0, 2.0]> : !v
    %v = stablehlo.optimization_barrier %given : !v
    %names = stablehlo.constant dense<[10, 20, 30]> : !n
    %low = stablehlo.constant dense<0.0> : tensor<f32>
    %none = stablehlo.constant dense<-1> : tensor<i32>
    %0:2 = stablehlo.custom_call @ApproxTopK(%v, %names, %low, %none) {called_computations = [@farther],
        mhlo.backend_config = {reduction_dim = 0 : i64, top_k = 2 : i64}}
        : (!v, !n, tensor<f32>, tensor<i32>) -> (tensor<2xf32>, tensor<2xi32>)
    %started = stablehlo.custom_call @"all-reduce-start"(%v) : (!v) -> !v
    %1 = stablehlo.custom_call @"all-reduce-done"(%started) : (!v) -> !v
    %2 = stablehlo.custom_call @"collective-permute-start"(%v)
        {mhlo.frontend_attributes = {async_collective_config = "{\"permutation\": []}"}} : (!v) -> !v
    %3 = sdy.manual_computation(%v) in_shardings=[<@mesh, [{"i"}]>] out_shardings=[<@mesh, [{"i"}]>]
        manual_axes={"i"} (%a: !v) {
      %r = stablehlo.multiply %a, %a : !v
      sdy.return %r : !v
    } : (!v) -> !v
    %4:2 = stablehlo.custom_call @mhlo.topk(%v) {mhlo.attributes = {k = 1 : i64}}
        : (!v) -> (tensor<1xf32>, tensor<1xi32>)
    %e0 = stablehlo.constant dense<[20, 30]> : tensor<2xi32>
    %e2 = stablehlo.constant dense<0.0> : !v
    %e3 = stablehlo.constant dense<[1.0, 9.0, 4.0]> : !v
    %e4 = stablehlo.constant dense<2> : tensor<1xi32>
    return %0#1, %1, %2, %3, %4#1, %e0, %given, %e2, %e3, %e4
        : tensor<2xi32>, !v, !v, !v, tensor<1xi32>, tensor<2xi32>, !v, !v, !v, tensor<1xi32>
  }
}

// ---- transfers
!t = !stablehlo.token
func.func @main(%t0: !t {jax.token = true}, %x: tensor<2xf32>) -> (!t, tensor<3xi32>) {
  %t1 = "stablehlo.send"(%x, %t0) {channel_handle = #stablehlo.channel_handle<handle = 5, type = 2>,
      is_host_transfer = true, mhlo.frontend_attributes = {_xla_host_transfer_rendezvous = "5"}}
      : (tensor<2xf32>, !t) -> !t
  %y, %t2 = "stablehlo.recv"(%t1) {channel_handle = #stablehlo.channel_handle<handle = 6, type = 3>,
      is_host_transfer = true} : (!t) -> (tensor<3xi32>, !t)
  %t3 = stablehlo.create_token : !t
  %z, %t4 = "stablehlo.infeed"(%t3) : (!t) -> (tensor<4xi8>, !t)
  %t5 = "stablehlo.outfeed"(%z, %y, %t4) : (tensor<4xi8>, tensor<3xi32>, !t) -> !t
  %t6 = stablehlo.after_all %t2, %t5 : !t
  return %t6, %y : !t, tensor<3xi32>
}

// ---- shardings
!m = tensor<8x4xf32>
!t = !stablehlo.token
module attributes {mhlo.num_partitions = 8 : i32} {
  sdy.mesh @mesh = <["x"=2, "y"=4]>
  sdy.mesh @turned = <["z"=8], device_ids=[7, 6, 5, 4, 3, 2, 1, 0]>
  sdy.mesh @third = <[], device_ids=[3]>
  func.func private @inner(%a: !m {sdy.sharding = #sdy.sharding<@turned, [{"z"}, {}]>}) -> !m {
    return %a : !m
  }
  func.func @main(%a: !m {sdy.sharding = #sdy.sharding<@mesh, [{"y":(2)2, "x"}, {?}], replicated={"y":(1)2}>}, %t: !t)
      -> (!m {sdy.sharding = #sdy.sharding<@mesh, [{"y"}, {}], unreduced={"x"}>}, !m, !t) {
    %0 = call @inner(%a) : (!m) -> !m
    sdy.sharding_group %0 group_id=4 : !m
    %1 = sdy.manual_computation(%0) in_shardings=[<@mesh, [{"x", "y"}, {}]>] out_shardings=[<@mesh, [{"y"}, {"x"}]>]
        manual_axes={"x"} (%b: tensor<4x4xf32>) {
      %r = "stablehlo.all_to_all"(%b) {split_dimension = 1 : i64, concat_dimension = 0 : i64, split_count = 2 : i64,
          replica_groups = dense<[[0, 4], [1, 5], [2, 6], [3, 7]]> : tensor<4x2xi64>,
          channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>} : (tensor<4x4xf32>) -> tensor<8x2xf32>
      sdy.return %r : tensor<8x2xf32>
    } : (!m) -> !m
    %2 = stablehlo.negate %1 {sdy.sharding = #sdy.sharding_per_value<[<@mesh, [{}, {"y"}]>]>} : !m
    %3 = "stablehlo.send"(%2, %t) {channel_handle = #stablehlo.channel_handle<handle = 5, type = 2>,
        is_host_transfer = true, sdy.sharding = #sdy.sharding_per_value<[<@third, []>]>} : (!m, !t) -> !t
    return %1, %2, %3 : !m, !m, !t
  }
}

// ---- xla_shardings
!m = tensor<8x4xf32>
!local = tensor<4x4xf32>
module attributes {mhlo.num_partitions = 2 : i32} {
  func.func @main(%a: !m {mhlo.sharding = "\08\03\1A\02\01\02\22\02\00\01"}) -> (!m {mhlo.sharding = "{replicated}"}) {
    %0 = stablehlo.custom_call @Sharding(%a) {mhlo.sharding = "{devices=[2,1]<=[2]}"} : (!m) -> !m
    %1 = stablehlo.custom_call @SPMDFullToShardShape(%0) {mhlo.sharding = "{manual}"} : (!m) -> !local
    %2 = stablehlo.custom_call @Sharding(%1) {mhlo.sharding = "{manual}"} : (!local) -> !local
    %3 = stablehlo.custom_call @SPMDShardToFullShape(%2) {mhlo.sharding = "{devices=[2,1]1,0}"} : (!local) -> !m
    return %3 : !m
  }
}

// ---- groups
!v = tensor<2xf32>
!s = tensor<f32>
module attributes {mhlo.num_partitions = 4 : i32} {
  func.func @main(%v: !v) -> (!v, !v, tensor<4xf32>, !v) {
    %0 = "stablehlo.all_reduce"(%v) ({ ^bb0(%a: !s, %b: !s): stablehlo.return %a : !s })
        {replica_groups = dense<[[0, 1, 3], [2, -1, -1]]> : tensor<2x3xi64>, use_global_device_ids,
         channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>} : (!v) -> !v
    %1 = "stablehlo.all_reduce"(%v) ({ ^bb0(%a: !s, %b: !s): stablehlo.return %a : !s })
        {replica_groups = #stablehlo.replica_group_mesh_axes<
           mesh = #stablehlo.mesh<axes=[#stablehlo.mesh_axis<name="x", size=4>],
                                  device_ids=dense<[3, 2, 1, 0]> : tensor<4xi64>>,
           axes = [#stablehlo.axis_ref<name="x", sub_axis_info=(1)2>]>, use_global_device_ids,
         channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>} : (!v) -> !v
    %2 = stablehlo.custom_call @"all-gather-start"(%v) {mhlo.frontend_attributes = {async_collective_config =
        "{\"all_gather_dimension\": 0, \"replica_groups\": [[0, 3], [1, 2]], \"channel_id\": 1, \"use_global_device_ids\": true}"}}
        : (!v) -> tensor<4xf32>
    %3 = stablehlo.custom_call @"collective-permute-start"(%v) {mhlo.frontend_attributes = {async_collective_config =
        "{\"permutation\": [[0, 1], [3, 2]], \"channel_id\": 1}"}} : (!v) -> !v
    return %0, %1, %2, %3 : !v, !v, tensor<4xf32>, !v
  }
}

// ---- donation
!v = tensor<4xf32>
func.func @main(%t: !stablehlo.token, %a: tensor<2x2xi32> {jax.buffer_donor = true},
    %b: !v {tf.aliasing_output = 1 : i32, mhlo.layout_mode = "{0}", mhlo.memory_kind = "device"},
    %c: !v {jax.buffer_donor = true}, %d: !v) -> (!stablehlo.token, !v, !v) {
  return %t, %c, %d : !stablehlo.token, !v, !v
}

// ---- named_one_way
module @first {
  func.func private @twice(%x: tensor<f32>) -> tensor<f32> {
    %0 = stablehlo.add %x, %x : tensor<f32> loc("one.py":1:1)
    return %0 : tensor<f32>
  }
  func.func @main(%x: tensor<f32>) -> (tensor<f32> {jax.result_info = "loss"}) {
    %0 = call @twice(%x) : (tensor<f32>) -> tensor<f32>
    return %0 : tensor<f32>
  }
}

// ---- named_another_way
module @second {
  func.func @main(%y: tensor<f32> loc("y")) -> tensor<f32> {
    %0 = call @double(%y) : (tensor<f32>) -> tensor<f32> loc("other.py":7:2)
    return %0 : tensor<f32>
  }
  func.func private @double(%y: tensor<f32>) -> tensor<f32> {
    %0 = stablehlo.add %y, %y : tensor<f32>
    return %0 : tensor<f32>
  }
}

// ---- refused/custom_call
func.func @main(%x: tensor<f32>) -> tensor<f32> {
  %0 = stablehlo.custom_call @mystery(%x) : (tensor<f32>) -> tensor<f32>
      loc("jit(f)/call"(callsite("f"("mod\0Ael.py":12:3 to :9) at "main"("train.py":40:1))))
  return %0 : tensor<f32>
}

// ---- refused/dynamic
func.func @main(%x: tensor<?xf32>) -> tensor<?xf32> {
  return %x : tensor<?xf32>
}

// ---- refused/quantized
func.func @main(%x: tensor<f32>) -> tensor<!quant.uniform<i8:f32, 0.5>> {
  %0 = stablehlo.uniform_quantize %x : (tensor<f32>) -> tensor<!quant.uniform<i8:f32, 0.5>> loc("model.py":4:2)
  return %0 : tensor<!quant.uniform<i8:f32, 0.5>>
}

// ---- refused/partitions
module attributes {mhlo.num_partitions = 2000 : i32} {
  func.func @main() {
    return
  }
}

// ---- refused/recursion
func.func @main(%x: tensor<f32>) -> tensor<f32> {
  %0 = call @main(%x) : (tensor<f32>) -> tensor<f32>
  return %0 : tensor<f32>
}

// ---- refused/no_main
func.func @other() {
  return
}

// ---- refused/reducer_capture
!s = tensor<f32>
func.func @main(%x: tensor<3xf32>, %bias: !s) -> !s {
  %0 = "stablehlo.reduce"(%x, %bias) ({
  ^bb0(%a: !s, %b: !s):
    %r = stablehlo.add %a, %bias : !s
    stablehlo.return %r : !s
  }) {dimensions = array<i64: 0>} : (tensor<3xf32>, !s) -> !s
  return %0 : !s
}

// ---- refused/huge_tuple
!a = tuple<tensor<f32>, tensor<f32>, tensor<f32>, tensor<f32>, tensor<f32>, tensor<f32>, tensor<f32>, tensor<f32>>
!b = tuple<!a, !a, !a, !a, !a, !a, !a, !a, !a, !a, !a, !a, !a, !a, !a, !a>
!c = tuple<!b, !b, !b, !b, !b, !b, !b, !b, !b, !b, !b, !b, !b, !b, !b, !b>
!d = tuple<!c, !c, !c, !c, !c, !c, !c, !c, !c, !c, !c, !c, !c, !c, !c, !c>
!e = tuple<!d, !d, !d, !d, !d, !d, !d, !d, !d, !d, !d, !d, !d, !d, !d, !d>
func.func @main(%x: !e) {
  return
}
