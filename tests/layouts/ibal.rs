use crate::{FACTS, number};
use winmad_ibal_sys::*;

#[test]
#[rustfmt::skip]
fn the_structures_are_those_of_ibal_19() {
    for layout in [
        layout!(INTERFACE: Size Version Context InterfaceReference InterfaceDereference),
        layout!(ib_al_ifc_t: wdm sync_destroy open_ca query_ca modify_ca get_dev close_ca
            alloc_pd dealloc_pd create_av query_av modify_av destroy_av create_qp get_spl_qp
            query_qp modify_qp destroy_qp create_cq modify_cq query_cq destroy_cq reg_mem
            reg_phys query_mr rereg_mem create_shmid reg_shmid dereg_mr create_mw query_mw
            bind_mw destroy_mw post_send post_recv send_mad cancel_mad poll_cq rearm_cq
            join_mcast join_mcast_no_qp leave_mcast local_mad cm_listen cm_cancel cm_req cm_rep
            cm_rtu cm_rej cm_mra cm_lap cm_apr force_apm cm_dreq cm_drep cm_handoff create_ioc
            destroy_ioc reg_ioc add_svc_entry remove_svc_entry get_ca_guids get_ca_by_gid
            get_port_by_gid create_mad_pool destroy_mad_pool reg_mad_pool dereg_mad_pool get_mad
            put_mad init_dgrm_svc reg_mad_svc reg_svc dereg_svc query cancel_query reg_pnp
            dereg_pnp subscribe unsubscribe reject_ioc ci_call open_al close_al get_err_str
            get_wc_status_str create_mlnx_fmr map_phys_mlnx_fmr unmap_mlnx_fmr destroy_mlnx_fmr
            create_mlnx_fmr_pool destroy_mlnx_fmr_pool map_phys_mlnx_fmr_pool
            unmap_mlnx_fmr_pool flush_mlnx_fmr_pool create_srq query_srq modify_srq destroy_srq
            post_srq_recv ca_guid to_ntstatus ibat_register ibat_deregister ibat_update_reg
            ibat_update_route ibat_clear_all_routes ibat_query_path ibat_cancel_query
            ib_ref_al_obj ib_deref_al_obj mcast_mgr_join_mcast mcast_mgr_leave_mcast
            mcast_mgr_cancel_join mcast_mgr_request_add_ref mcast_mgr_request_release
            open_al_trk),
        layout!(RDMA_INTERFACE_VERBS: InterfaceHeader Verbs post_event),
        layout!(ci_interface_t: guid p_hca_obj driver_id vend_id dev_id dev_revision libname
            version open_ca um_open_ca query_ca modify_ca close_ca um_close_ca
            register_event_handler unregister_event_handler vendor_call allocate_pd
            deallocate_pd create_av query_av modify_av destroy_av create_srq modify_srq
            query_srq destroy_srq create_qp create_spl_qp modify_qp query_qp destroy_qp
            ndi_modify_qp create_cq resize_cq modify_cq query_cq destroy_cq register_mr
            register_pmr query_mr modify_mr modify_pmr register_smr deregister_mr alloc_mlnx_fmr
            map_phys_mlnx_fmr unmap_mlnx_fmr dealloc_mlnx_fmr create_mw query_mw bind_mw
            destroy_mw post_send post_recv post_srq_recv peek_cq poll_cq enable_cq_notify
            enable_ncomp_cq_notify attach_mcast detach_mcast local_mad poll_cq_array
            alloc_fast_reg_mr alloc_fast_reg_page_list free_fast_reg_page_list
            rdma_port_get_transport get_sl_for_ip_port create_cq_ex create_qp_ex
            register_mr_remap register_mdl),
        layout!(ib_ca_attr_t: ca_guid vend_id dev_id revision fw_ver size max_qps max_wrs
            max_sges max_rd_sges max_cqs max_cqes max_pds init_regions init_region_size
            init_windows max_addr_handles max_partitions atomicity max_qp_resp_res max_resp_res
            max_qp_init_depth max_ipv6_qps max_ether_qps max_mcast_grps max_mcast_qps
            max_qps_per_mcast_grp max_fmr max_map_per_fmr max_srq max_srq_wrs max_srq_sges
            bf_reg_size bf_regs_per_page max_sq_desc_sz local_ack_delay bad_pkey_ctr_support
            bad_qkey_ctr_support raw_mcast_support apm_support av_port_check change_primary_port
            modify_wr_depth modify_srq_depth current_qp_state_support shutdown_port_capability
            init_type_support port_active_event_support system_image_guid_support hw_agents
            ipoib_csum system_image_guid num_page_sizes num_ports p_page_size p_port_attr),
        layout!(ib_port_attr_t: port_guid port_num mtu transport max_msg_size lid lmc
            active_width max_vls sm_lid sm_sl link_state init_type_reply subnet_timeout
            active_speed phys_state ext_active_speed link_encoding cap pkey_ctr qkey_ctr
            num_gids num_pkeys p_gid_table p_pkey_table),
        layout!(ib_port_attr_mod_t: cap pkey_ctr qkey_ctr init_type system_image_guid),
        layout!(ib_port_cap_t: cm snmp dev_mgmt vend sm sm_disable qkey_ctr pkey_ctr notice trap
            apm slmap pkey_nvram mkey_nvram sysguid dr_notice boot_mgmt capm_notice reinit
            ledinfo port_active ipd pkey_switch_ext_port bm link_rtl client_reregister),
        layout!(ib_gid_t: raw),
        layout!(ib_pnp_req_t: pnp_class pnp_context pfn_pnp_cb),
        layout!(ib_pnp_rec_t: pnp_event h_pnp h_ioc_event pnp_context context guid ca_guid),
        layout!(ib_pnp_port_rec_t: pnp_rec p_ca_attr p_port_attr),
        layout!(ib_mad_element_t: p_next context1 context2 p_mad_buf size immediate_data
            remote_qp h_av send_opt remote_qkey resp_expected timeout_ms retry_cnt rmpp_version
            status grh_valid p_grh recv_opt remote_lid remote_sl pkey_index path_bits
            send_context1 send_context2),
        layout!(ib_mad_svc_t: mad_svc_context pfn_mad_send_cb pfn_mad_recv_cb support_unsol
            mgmt_class mgmt_version method_array svc_type),
        layout!(ib_qp_create_t: qp_type sq_max_inline sq_depth rq_depth sq_sge rq_sge h_sq_cq
            h_rq_cq h_srq sq_signaled),
        layout!(ib_grh_t: ver_class_flow resv1 resv2 hop_limit src_gid dest_gid),
        layout!(ib_av_attr_t: port_num sl dlid grh_valid grh static_rate path_bits conn_path_mtu
            conn_local_ack_timeout conn_seq_err_retry_cnt conn_rnr_retry_cnt),
    ] {
        layout.assert_is(layout.name, &[]);
    }
}

#[test]
fn the_constants_are_those_of_ibal_19() {
    let declarations = include_str!("../../crates/ibal-sys/src/constants.rs").lines();
    let mut compared = 0;
    for declaration in declarations.filter_map(|line| line.strip_prefix("pub const ")) {
        let (name, _) = declaration.split_once(':').unwrap();
        let digits = declaration
            .split_once("= ")
            .unwrap()
            .1
            .replace(['_', ';'], "");
        let value = digits
            .strip_prefix("0x")
            .map_or_else(|| digits.parse(), |hex| usize::from_str_radix(hex, 16));
        match FACTS["constants"].get(name) {
            Some(original) => assert_eq!(value, Ok(number(original)), "{name}"),
            // The figures have only some of the Plug and Play events.
            None => assert!(name.starts_with("IB_PNP_"), "{name}"),
        }
        compared += 1;
    }
    assert!(compared > 100);
}

#[test]
fn the_guids_are_those_that_the_stack_answers() {
    for (guid, original) in [
        (
            GUID_IB_AL_INTERFACE,
            &FACTS["guids"]["GUID_IB_AL_INTERFACE"],
        ),
        (
            GUID_RDMA_INTERFACE_VERBS,
            &FACTS["guids"]["GUID_RDMA_INTERFACE_VERBS"],
        ),
        (
            GUID_IB_AL_INTERFACE_2008,
            &FACTS["legacy_2008"]["guids"]["GUID_IB_AL_INTERFACE"],
        ),
    ] {
        let GUID {
            Data1,
            Data2,
            Data3,
            Data4,
        } = guid;
        let digits = format!(
            "{Data1:08X}{Data2:04X}{Data3:04X}{:016X}",
            u64::from_be_bytes(Data4)
        );
        assert_eq!(digits, original.as_str().unwrap().replace('-', ""));
    }
}
